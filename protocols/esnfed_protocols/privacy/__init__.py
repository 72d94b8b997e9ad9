"""Differential privacy: a job's settings, and the accounting that hub and sites share."""

from esnfed_protocols.privacy.accounting import epsilon_of, gaussian_sigma, rho_of
from esnfed_protocols.privacy.settings import PrivacySettings

__all__ = ["PrivacySettings", "epsilon_of", "gaussian_sigma", "rho_of"]
