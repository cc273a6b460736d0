from .auto import TUNED_KINDS as TUNED_KINDS
from .auto import Settings as Settings
from .auto import fit_automatically as fit_automatically
from .importance import column_importance as column_importance
from .outcome import Outcome as Outcome
from .outcome import assess_splits as assess_splits
from .scores import SCORE_NAMES as SCORE_NAMES
from .scores import Assessment as Assessment
from .scores import assess as assess
from .scores import format_score as format_score
from .targets import join_spellings as join_spellings
from .targets import looks_like_amounts as looks_like_amounts
from .tuning import GRIDS as GRIDS
from .tuning import best_candidate as best_candidate
from .tuning import edge_notes as edge_notes
from .tuning import make_search as make_search
from .tuning import scoring_name as scoring_name
from .tuning import tune as tune
from .tuning import tune_with_answers as tune_with_answers

__all__: list[str] = []
