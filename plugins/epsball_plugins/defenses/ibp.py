"""Training for interval certificates."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from epsball import Batch, Share, TrainingDefense
from epsball_plugins.certifiers.graph.trace import trace_for_training
from epsball_plugins.certifiers.intervals import training_margins


@dataclass(frozen=True)
class IBPTraining(TrainingDefense):
    """Cross-entropy on the worst logits that interval bounds allow (Gowal et al. 2018).

    The clean loss's share falls from 1 to `clean_share` along the eps ramp, which this needs.
    """

    select = "last"
    clean_share: Share = 0.5

    def loss(self, batch: Batch) -> Tensor:
        # Narrow intervals would be lost in bfloat16's rounding.
        with torch.autocast(batch.x.device.type, enabled=False):
            graph, logits = trace_for_training(batch.model, batch.x)
            margins = training_margins(graph, batch.x, batch.y, batch.threat)
        batch.passes.count(margins, each=2)  # The centres and the radii.
        clean, worst = cross_entropy(logits, batch.y), cross_entropy(-margins, batch.y)
        return clean.lerp(worst, batch.ramp * (1 - self.clean_share))
