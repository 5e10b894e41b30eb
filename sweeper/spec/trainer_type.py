"""The trainer types and their capabilities."""

from enum import StrEnum


class TrainerType(StrEnum):
    """The values are stored in the journal. Callers test a capability, and never compare with a member."""

    MLP = "mlp"
    USER_MODULE = "model"
    USER_LOOP = "trainer"
    COMMAND = "command"

    @property
    def uses_builtin_loop(self) -> bool:
        """Whether sweeper's loop trains it: in packs, with the declared parameters, and with checkpoints."""
        return self in (TrainerType.MLP, TrainerType.USER_MODULE)

    @property
    def uses_builtin_network(self) -> bool:
        """Whether the network's shape follows from `hidden`."""
        return self is TrainerType.MLP

    @property
    def uses_user_module(self) -> bool:
        """Whether the user's constructor builds the network."""
        return self is TrainerType.USER_MODULE

    @property
    def runs_user_code(self) -> bool:
        """Whether a fit can hang, leak or crash in code that is not sweeper's."""
        return self is not TrainerType.MLP

    @property
    def produces_model(self) -> bool:
        """Whether a fit stores weights that can be evaluated, exported and used for prediction."""
        return self.uses_builtin_loop

    @property
    def runs_subprocess(self) -> bool:
        """Whether a fit is a process that runs until it exits, regardless of `epochs`, and can only be restarted."""
        return self is TrainerType.COMMAND
