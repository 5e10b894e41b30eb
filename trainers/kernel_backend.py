"""The default backend of the built-in network on a CPU. It calls the kernel, and imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np

from .arrays import Arrays
from .backend import EpochPlan, TrainingSetup
from .batching import shift_images
from .counter_random import compute_threshold
from .inputs import NetworkInputs
from .kernel import records
from .kernel.layout import Layout, allocate_zeros, pad_array
from .kernel.library import load_kernel
from .kernel.records import pack_records
from .kernel.rows import KernelRows
from .kernel.workspace import get_workspace
from .network import iterate_row_chunks
from .pack_state import MemberSettings, PackState

_SHIFTED_BLOCK_ROWS = 2048
_get_thread_pool = cache(ThreadPoolExecutor)


class KernelBackend:
    """Implements `Backend` in float32. A member's result is bit-identical in any pack, and with any thread count."""

    def __init__(self, setup: TrainingSetup, state: PackState, inputs: NetworkInputs) -> None:
        self._setup, self._layout, self._kernel = setup, Layout(state.weights), load_kernel()
        self._targets = np.ascontiguousarray(setup.targets, np.float32)
        self._row_weights = np.ascontiguousarray([[]] if setup.row_weights is None else setup.row_weights, np.float32)
        self._moment_suffixes = [f"/{index}" for index in range(len(state.moments) // len(state.weights))]
        self._network = records.Network(
            layers=pack_records(self._layout.layers),
            layer_count=len(self._layout.layers) - 1,
            periodic_columns=pad_array(inputs.numeric_indices.repeat(self._layout.periodic_shape[1]), np.int32),
            activation=records.ACTIVATION_NAMES.index(setup.params["activation"]),
            weight_count=self._layout.weight_count,
        )
        self._packed_network = pack_records([self._network])
        self._state = self._build_state(state.weights | state.moments, ["", *self._moment_suffixes])
        self._set_settings(state.settings)

    def train_epoch_(self, plan: EpochPlan) -> np.ndarray:
        """Run one optimizer step per batch, and return the sums of losses and of correct classes [2, member]."""
        setup = self._setup
        if plan.image_shifts is None:
            return self._train_steps_(setup.rows, self._targets, self._row_weights, plan)
        batch_size, inputs, sums = setup.boundaries[1], setup.rows.inputs, np.zeros((2, len(self._state)))
        block_steps = max(1, _SHIFTED_BLOCK_ROWS // batch_size)
        for step in range(0, len(plan.learning_rates), block_steps):
            block = slice(step * batch_size, (step + block_steps) * batch_size)
            indices, rates = plan.row_order[block], plan.learning_rates[step : step + block_steps]
            x = shift_images(inputs.x[indices], plan.image_shifts[block], setup.image_shape)
            rows = KernelRows(inputs._replace(x=x, bin_positions=inputs.bin_positions[indices]), allow_sparse=False)
            row_weights = self._row_weights.take(indices, 1) if self._row_weights.size else self._row_weights
            block_plan = EpochPlan(np.arange(len(indices)), None, rates, plan.completed_steps + step)
            sums += self._train_steps_(rows, self._targets[indices], row_weights, block_plan)
        return sums

    def iterate_logits(
        self, rows: KernelRows, row_indices: np.ndarray, weights: Arrays | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of `row_indices`, each with the logits [member, output, row] of `weights`, if given."""
        state = self._build_state(weights, [""]) if weights else self._state
        output_count = self._setup.head.output_count
        for chunk in iterate_row_chunks(len(row_indices), len(state) * output_count):
            row_count = chunk.stop - chunk.start
            padded_count = row_count + -row_count % records.MAX_LANE_COUNT
            logits = records.Logits(np.empty((len(state), output_count, padded_count), np.float32), padded_count)
            self._run_jobs(self._kernel.compute_logits, logits, state, rows, row_indices[chunk])
            yield chunk, logits.values[:, :, :row_count]

    def get_weights(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' weights."""
        return self._layout.read_arrays(self._state[:, 0], member_indices)

    def get_moments(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' optimizer moments."""
        moments: Arrays = {}
        for index, suffix in enumerate(self._moment_suffixes, 1):
            moments |= self._layout.read_arrays(self._state[:, index], member_indices, suffix)
        return moments

    def retain_members(self, member_indices: Sequence[int]) -> None:
        """Remove all other members."""
        for new_index, index in enumerate(member_indices):
            if new_index != index:
                self._state[new_index] = self._state[index]
        self._state = self._state[: len(member_indices)]
        self._set_settings([self._settings[index] for index in member_indices])

    def _set_settings(self, settings: list[MemberSettings]) -> None:
        self._settings = settings
        self._packed_members = pack_records(
            [
                records.Member(
                    **member._asdict(),
                    threshold=compute_threshold(member.keep_prob),
                    input_threshold=compute_threshold(member.input_keep_prob),
                )
                for member in settings
            ]
        )

    def _build_state(self, arrays: Arrays, suffixes: list[str]) -> np.ndarray:
        """Return [member, suffix, weight]: the arrays whose names end in each suffix, in the kernel's layout."""
        state = allocate_zeros([len(arrays["weight0"]), len(suffixes), self._layout.weight_count])
        for index, suffix in enumerate(suffixes):
            self._layout.write_arrays_(state[:, index], arrays, suffix)
        return state

    def _train_steps_(
        self, rows: KernelRows, targets: np.ndarray, row_weights: np.ndarray, plan: EpochPlan
    ) -> np.ndarray:
        setup = self._setup
        epoch = records.Epoch(
            members=self._packed_members,
            member_count=len(self._state),
            loss=records.LOSS_NAMES.index(setup.params["loss"]),
            class_count=setup.head.class_count,
            is_adam=setup.params["optimizer"] != "sgd",
            batch_size=setup.boundaries[1],
            targets=targets,
            row_weights=row_weights,
            row_weight_stride=row_weights.shape[1],
            learning_rates=np.ascontiguousarray(plan.learning_rates, np.float64),
            completed_steps=plan.completed_steps,
            metric_sums=np.zeros((len(self._state), 2)),
        )
        self._run_jobs(self._kernel.train_epoch, epoch, self._state, rows, plan.row_order)
        return epoch.metric_sums.T

    def _run_jobs(
        self,
        function: Callable[[int, int], None],
        arguments: records.Epoch | records.Logits,
        state: np.ndarray,
        rows: KernelRows,
        row_indices: np.ndarray,
    ) -> None:
        """Call `function` on the members of `state`, which are divided between the threads."""
        layout, row_indices = self._layout, np.ascontiguousarray(row_indices, np.int64)
        packed_arguments = pack_records([arguments])

        def run_job(members: tuple[int, int]) -> None:
            _buffers, workspace = get_workspace(layout, rows)  # the reference keeps the buffers alive
            job = records.Job(
                self._packed_network,
                rows.packed_record,
                workspace,
                state,
                state[0].size,
                *members,
                row_indices,
                len(row_indices),
            )
            packed_job = pack_records([job])
            function(packed_job.ctypes.data, packed_arguments.ctypes.data)

        if (job_count := min(self._setup.thread_count, len(state))) == 1:
            run_job((0, len(state)))
        else:
            boundaries = [index * len(state) // job_count for index in range(job_count + 1)]
            list(_get_thread_pool(self._setup.thread_count).map(run_job, pairwise(boundaries)))
