"""The tables of the blind benchmark suite. Do not use them to tune `estimate_risk`.

The list was fixed before the present method was tuned, from the tables' shapes and column names.
The excluded columns are identifiers, and other measurements of the response.
"""

from benchmarks.estimation.tables import Table

OTHER_FATALITIES = (
    "fatal",
    "nfatal",
    "sfatal",
    *(f"{prefix}fatal{ages}" for prefix in ("", "n") for ages in (1517, 1820, 2124)),
)
OTHER_DECISIONS = "action", "reject"
INDEX_COMPONENTS = "system", "stress", "vulner", "cap", "global"

BLIND_TABLES = [
    Table("AER", "Fatalities", "linear", "afatal", 100, OTHER_FATALITIES),
    Table("Ecdat", "Griliches", "linear", "iq", 100),
    Table("Ecdat", "Workinghours", "linear", "hours", 300),
    Table("ggplot2", "mpg", "linear", "hwy", 80, excluded_columns=("cty",)),
    Table("modeldata", "deliveries", "linear", "time_to_delivery", 300),
    Table("openintro", "cia_factbook", "linear", "life_exp_at_birth", 50, ("country",)),
    Table("openintro", "esi", "linear", "esi", 30, ("code", "country", *INDEX_COMPONENTS)),
    Table("openintro", "mariokart", "linear", "total_pr", 60, ("id", "title")),
    Table("Stat2Data", "BlueJays", "linear", "Mass", 30, excluded_columns=("BirdID", "Sex")),
    Table("stevedata", "GHR04", "linear", "hale", 50, excluded_columns=("country", "iso3c")),
    Table("wooldridge", "econmath", "linear", "score", 100),
    Table("wooldridge", "hprice3", "linear", "price", 100, excluded_columns=("lprice",)),
    Table("wooldridge", "beauty", "linear", "lwage", 200, excluded_columns=("wage",)),
    Table("DAAG", "headInjury", "logistic", "clinically.important.brain.injury", 400),
    Table("DAAG", "nswpsid1", "logistic", "trt", 300, excluded_columns=("re78",)),
    Table("dslabs", "tissue_gene_expression", "logistic", "y", 150),
    Table("heplots", "NeuroCog", "logistic", "Dx", 100),
    Table("ISLR", "Weekly", "logistic", "Direction", 300, excluded_columns=("Today",)),
    Table("KMsurv", "std", "logistic", "rinfct", 200, excluded_columns=("obs", "time")),
    Table("MASS", "birthwt", "logistic", "low", 90, excluded_columns=("bwt",)),
    Table("MASS", "survey", "logistic", "Sex", 60),
    Table("pscl", "vote92", "logistic", "vote", 200),
    Table("rpart", "stagec", "logistic", "pgstat", 60, excluded_columns=("pgtime",)),
    Table("wooldridge", "k401ksubs", "logistic", "pira", 500),
    Table("wooldridge", "loanapp", "logistic", "approve", 400, OTHER_DECISIONS),
    Table("AER", "GSS7402", "poisson", "kids", 300),
    Table("AER", "RecreationDemand", "poisson", "trips", 200),
    Table("COUNT", "medpar", "poisson", "los", 300, excluded_columns=("provnum",)),
    Table("COUNT", "rwm1984", "poisson", "docvis", 400),
    Table("vcdExtra", "Cormorants", "poisson", "count", 100),
]
