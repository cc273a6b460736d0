from .experiment import RELATIVE_GAP as RELATIVE_GAP
from .experiment import Comparison as Comparison
from .experiment import Curve as Curve
from .experiment import Study as Study
from .experiment import run_study as run_study
from .settings import Settings as Settings
from .summary import notes as notes
from .summary import results as results

__all__: list[str] = []
