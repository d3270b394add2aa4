"""`sarto_core.accounting`, under the name that released programs import."""

from sarto_core.accounting import Spending, epsilon_of, noise_for

__all__ = ["Spending", "epsilon_of", "noise_for"]
