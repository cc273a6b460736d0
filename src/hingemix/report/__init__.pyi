from ._bias_variance import Setup as Setup
from ._bias_variance import bias_variance_highlights as bias_variance_highlights
from ._bias_variance import bias_variance_report as bias_variance_report
from ._bias_variance import terms_table as terms_table
from ._cluster import cluster_highlights as cluster_highlights
from ._cluster import cluster_report as cluster_report
from ._cluster import ranking_table as ranking_table
from ._figures import draw as draw
from ._fit import FIT_FIGURES as FIT_FIGURES
from ._fit import fit_report as fit_report
from ._html import report_files as report_files
from ._pdf import require_typst as require_typst
from ._pdf import to_pdf as to_pdf
from ._study import study_highlights as study_highlights
from ._study import study_report as study_report
from ._study import study_write_up as study_write_up
from ._study import validation_table as validation_table

__all__: list[str] = []
