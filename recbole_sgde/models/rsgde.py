"""RSGDE: Peng et al., section 4.3."""

import math
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat

from .sgde import SGDE, SGDESettings

_AUTO_NOISE = 0.5  # of a typical feature; the paper's come to 0.7 and more, and too much is costly


class RSGDESettings(SGDESettings):
    """docs/models.md explains these, and properties/model/RSGDE.yaml has their defaults."""

    noise_std: NonNegativeFloat | Literal["auto"]


class RSGDE(SGDE):
    """SGDE trained with Gaussian noise on the weighted features (equation 27).

    The noise is the same for every component, so it drowns the weak ones first.
    """

    settings_class: ClassVar[type[RSGDESettings]] = RSGDESettings
    settings: RSGDESettings

    @property
    def noise_std(self) -> float:
        if self.settings.noise_std == "auto":
            return _AUTO_NOISE * math.sqrt(self.feature_power / len(self.singular_values))
        return self.settings.noise_std
