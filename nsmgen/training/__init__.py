"""Training: a generated module and measured records come in, and a fitted model goes out."""

from nsmgen.training.archive import is_saved_model
from nsmgen.training.fitted import FittedModel, load_model
from nsmgen.training.fitting import fit
from nsmgen.training.options import FitError, FitWarning
from nsmgen.training.report import Report
from nsmgen.training.tracker import Tracker

__all__ = [
    "FitError",
    "FitWarning",
    "FittedModel",
    "Report",
    "Tracker",
    "fit",
    "is_saved_model",
    "load_model",
]
