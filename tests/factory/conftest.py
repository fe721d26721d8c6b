from support.batch_systems import bundle, htcondor, slurm

__all__ = ["bundle", "htcondor", "slurm"]
