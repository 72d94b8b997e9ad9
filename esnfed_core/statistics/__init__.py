"""What a site can be asked to add up. Each statistic is one file, and is listed here."""

from esnfed_core.statistics.calendar import Calendar
from esnfed_core.statistics.calibration import Calibration
from esnfed_core.statistics.endings import Endings
from esnfed_core.statistics.evaluation import Evaluation
from esnfed_core.statistics.feature_moments import FeatureMoments
from esnfed_core.statistics.gradients import Gradients
from esnfed_core.statistics.grams import Grams
from esnfed_core.statistics.hazard import HazardGradients, HazardHessian, HazardScores
from esnfed_core.statistics.histograms import ChangeHistograms, Histograms
from esnfed_core.statistics.moments import Moments
from esnfed_core.statistics.noisy.errors import NoisyErrors, RelativeGain
from esnfed_core.statistics.noisy.gradient import NoisyGradient
from esnfed_core.statistics.noisy.gram import NoisyGram
from esnfed_core.statistics.noisy.hazard import NoisyDefaulters, NoisyDefaults, NoisyRanking
from esnfed_core.statistics.noisy.magnitudes import Magnitudes
from esnfed_core.statistics.noisy.marginals import Marginals
from esnfed_core.statistics.noisy.scores import NoisyScores
from esnfed_core.statistics.noisy.spacing import Spacing
from esnfed_core.statistics.own_ridge import GramProduct, LocalEpochs, OwnMember
from esnfed_core.statistics.series import Seasons, SeriesTraits

ExactStatistics = (
    Seasons
    | SeriesTraits
    | Histograms
    | ChangeHistograms
    | Moments
    | FeatureMoments
    | Grams
    | Calibration
    | Evaluation
    | Gradients
    | GramProduct
    | LocalEpochs
    | OwnMember
    | Endings
    | Calendar
    | HazardGradients
    | HazardHessian
    | HazardScores
)
NoisyStatistics = (
    Spacing
    | Magnitudes
    | Marginals
    | NoisyGram
    | NoisyGradient
    | NoisyScores
    | RelativeGain
    | NoisyErrors
    | NoisyDefaults
    | NoisyDefaulters
    | NoisyRanking
)
