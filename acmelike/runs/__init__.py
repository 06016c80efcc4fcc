"""What a run stores: its directory, checkpoints, policies and logs."""

from acmelike.runs.loggers import Logger, TensorBoardLogger
from acmelike.runs.wandb_logger import WandbLogger

__all__ = ['Logger', 'TensorBoardLogger', 'WandbLogger']
