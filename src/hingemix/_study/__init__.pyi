from .experiment import RELATIVE_GAP as RELATIVE_GAP
from .experiment import Comparison as Comparison
from .experiment import Curve as Curve
from .experiment import Study as Study
from .experiment import run_study as run_study
from .search import FAR_FROM_OPTIMUM as FAR_FROM_OPTIMUM
from .search import Search as Search
from .search import standard_error as standard_error
from .settings import Settings as Settings
from .summary import baseline_accuracy as baseline_accuracy
from .summary import describe_tie as describe_tie
from .summary import listed as listed
from .summary import notes as notes
from .summary import results as results

__all__: list[str] = []
