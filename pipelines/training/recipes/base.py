"""Base classes for recipes that train one network."""

from pathlib import Path
from typing import Any

from torch import nn

from ...nn.weights import save_weights


class NetworkObjective[Network: nn.Module](nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network


class NetworkRecipe:
    """`objective` is a `NetworkObjective`, by default of a `PretrainedModule`."""

    compact = True
    objective: nn.Module

    def save(self, objective: Any, path: Path) -> None:
        save_weights(objective.network, objective.network.kind, objective.network.config, path)
