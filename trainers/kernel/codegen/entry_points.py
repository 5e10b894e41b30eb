"""The two functions that Python calls."""

from __future__ import annotations

import math
from functools import partial

from ..records import CHUNK_ROWS, PANEL_WIDTH
from .chunk import Chunk, Dropout
from .control_flow import loop, loop_blocks, minimum, select, when
from .losses import compute_output_deltas, transpose_logits
from .network import apply_accumulated_gradient, gather_inputs, run_backward_pass, run_forward_pass
from .optimizers import apply_max_norm, build_update
from .values import FLOAT32, Pointer, Value, Variable, trace


def train_epoch(job: Pointer, epoch: Pointer) -> None:
    """Train the job's members, one after another, on consecutive batches of its rows."""
    network = job.network
    for member_index in loop(job.first_member, job.member_stop):
        member, sums = epoch.members + member_index, epoch.metric_sums + 2 * member_index
        for batch_start, batch_rows in loop_blocks(0, job.row_count, epoch.batch_size):
            epoch_step = batch_start // epoch.batch_size
            step = epoch.completed_steps + epoch_step
            learning_rate = epoch.learning_rates[epoch_step * epoch.member_count + member_index]
            update = build_update(member, epoch.is_adam != 0, learning_rate, step, network.weight_count)
            batch, get_dropout = _get_chunk(job, member_index, batch_rows), partial(Dropout.from_member, member, step)
            has_several_chunks = batch_rows > CHUNK_ROWS
            chunk_update = update.redirect_gradients(has_several_chunks, batch.weights, job.workspace.gradient)
            for start, length in loop_blocks(0, batch_rows, CHUNK_ROWS):
                chunk = batch._replace(row_count=_select_rows(job, epoch, member, batch_start, start, start + length))
                gather_inputs(chunk, get_dropout(0))
                run_forward_pass(chunk, get_dropout, True)
                compute_output_deltas(chunk, epoch, member, batch_rows, sums)
                run_backward_pass(chunk, chunk_update)
            with when(has_several_chunks):
                apply_accumulated_gradient(batch, update)
            for index in loop(0, select(member.max_norm < math.inf, network.layer_count - 1, 0)):
                layer = batch.get_layer(index)
                apply_max_norm(batch.get_weights(layer), layer.fan_in, layer.fan_out, member.max_norm)


def compute_logits(job: Pointer, logits: Pointer) -> None:
    """Write the logits of the job's members. Each chunk of rows is gathered once for all of them."""
    dropout, output_count = Dropout.create_inactive(), (job.network.layers + (job.network.layer_count - 1)).fan_out
    for start, row_count in loop_blocks(0, job.row_count, CHUNK_ROWS):
        for row in loop(0, row_count):
            job.workspace.row_indices[row] = job.row_indices[start + row]
        gather_inputs(_get_chunk(job, job.first_member, row_count), dropout)
        for member_index in loop(job.first_member, job.member_stop):
            chunk = _get_chunk(job, member_index, row_count)
            run_forward_pass(chunk, lambda _: dropout, False)
            for row in loop(0, row_count, trace.lane_count):
                panel = transpose_logits(chunk, row)
                for output in loop(0, output_count):
                    offset = (member_index * output_count + output) * logits.padded_row_count + start + row
                    logits.values.store_vector(offset, panel.load_vector(output * PANEL_WIDTH))


def _get_chunk(job: Pointer, member_index: Value, row_count: Value) -> Chunk:
    return Chunk(job.network, job.rows, job.workspace, job.state + member_index * job.state_size, row_count)


def _select_rows(job: Pointer, epoch: Pointer, member: Pointer, batch_start: Value, start: Value, stop: Value) -> Value:
    """List the batch's rows from `start` to `stop` in the workspace, except those of weight 0. Return their count."""
    workspace, row_count = job.workspace, Variable(0)
    for position in loop(start, stop):
        row_index, weight, row = job.row_indices[batch_start + position], Variable(1, FLOAT32), row_count.value
        with when(epoch.row_weight_stride > 0):
            weight.value = epoch.row_weights[member.bag * epoch.row_weight_stride + row_index]
        workspace.row_indices[row], workspace.batch_positions[row] = row_index, position
        workspace.targets[row], workspace.row_weights[row] = epoch.targets[row_index], weight.value
        next_index = job.row_indices[minimum(batch_start + position + (stop - start), job.row_count - 1)]
        workspace.next_row_indices[position - start] = next_index
        job.rows.entry_starts.prefetch(next_index)
        job.rows.bin_positions.prefetch(next_index * job.rows.binned_count)
        epoch.targets.prefetch(next_index)
        row_count.value = row + select(weight.value == 0, 0, 1)
    return row_count.value
