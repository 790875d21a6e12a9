"""The book's one figure style, and the figures that more than one place draws."""

from overparam.plots.style import AMBER as AMBER
from overparam.plots.style import BLUE as BLUE
from overparam.plots.style import GREEN as GREEN
from overparam.plots.style import GREY as GREY
from overparam.plots.style import ORANGE as ORANGE
from overparam.plots.style import PINK as PINK
from overparam.plots.style import SKY as SKY
from overparam.plots.style import STYLE as STYLE
from overparam.plots.style import summarise as summarise
from overparam.plots.style import use_style as use_style
from overparam.plots.sweeps import figure6 as figure6
from overparam.plots.sweeps import sweep_scores as sweep_scores
