"""Real tables on which `estimate_risk` was tuned, so its results on them are not blind."""

from benchmarks.estimation.tables import Table

DEVELOPMENT_TABLES = [
    Table("modeldata", "chem_proc_yield", "linear", "yield", 60),
    Table("modeldata", "permeability_qsar", "linear", "permeability", 100),
    Table("modeldata", "concrete", "linear", "compressive_strength", 200),
    Table("modeldata", "car_prices", "linear", "Price", 100),
    Table("ISLR", "College", "linear", "Outstate", 100),
    Table("openintro", "bdims", "linear", "wgt", 25),
    Table("wooldridge", "gpa1", "linear", "colGPA", 30),
    Table("psych", "bfi", "linear", "age", 1000),
    Table("modeldata", "ad_data", "logistic", "Class", 135),
    Table("modeldata", "ischemic_stroke", "logistic", "stroke", 60),
    Table("modeldata", "cells", "logistic", "class", 400, excluded_columns=("case",)),
    Table("modeldata", "attrition", "logistic", "Attrition", 300),
    Table("ISLR", "OJ", "logistic", "Purchase", 200),
    Table("DAAG", "ais", "logistic", "sex", 60),
    Table("modeldata", "hepatic_injury_qsar", "logistic", "class", 140),
    Table("MASS", "fgl", "logistic", "type", 120),
    Table("dslabs", "olive", "logistic", "area", 150, excluded_columns=("region",)),
    Table("AER", "NMES1988", "poisson", "visits", 400),
    Table("pscl", "bioChemists", "poisson", "art", 200),
    Table("wooldridge", "fertil1", "poisson", "kids", 100),
    Table("ISLR", "Hitters", "linear", "Salary", 131),
    Table("modeldata", "pd_speech", "logistic", "class", 126),
    Table("dslabs", "brca", "logistic", "y", 284),  # scikit-learn's breast cancer
]
