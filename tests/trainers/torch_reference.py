"""A reference implementation with torch.nn and torch.optim, which uses sweeper's random streams and bin edges."""

import copy
import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from trainers import counter_random, random_streams
from trainers.initialization import draw_initial_bias, draw_initial_weight, draw_periodic_weights
from trainers.input_features import InputSettings, fit_input_transform
from trainers.inputs import PIECEWISE_SCALE
from trainers.interface import PARAM_DEFAULTS, Fold


class ReferenceInputs:
    """The quantile scaling and the piecewise-linear features, from the fitted knots and edges."""

    def __init__(self, params, x):
        transform = fit_input_transform(x, InputSettings.from_params(params))
        self.numeric_indices = list(transform.get("numeric_indices", []))
        self.knots = self.quantiles = self.edges = []
        if "knots" in transform:
            starts = transform["knot_counts"].cumsum()[:-1]
            self.knots, self.quantiles = np.split(transform["knots"], starts), np.split(transform["quantiles"], starts)
        if "bin_edges" in transform:
            self.edges = np.split(transform["bin_edges"], (transform["bin_counts"] + 1).cumsum()[:-1])
        self.bin_columns = [
            index for index, edges in zip(self.numeric_indices, self.edges, strict=False) for _ in edges[1:]
        ]
        self.means = self.encode_bins(x).mean(0)

    def encode_bins(self, x):
        """Return the piecewise-linear encoding of Gorishniy et al. 2022."""
        pairs = zip(self.numeric_indices, self.edges, strict=False)
        return np.hstack([x[:, :0], *(((x[:, [i]] - edges[:-1]) / np.diff(edges)).clip(0, 1) for i, edges in pairs)])

    def transform_rows(self, x):
        """Return the scaled columns followed by the piecewise-linear features."""
        scaled = x.copy()
        for index, knots, quantiles in zip(self.numeric_indices, self.knots, self.quantiles, strict=False):
            scaled[:, index] = np.interp(x[:, index], knots, quantiles)
        return np.hstack([scaled, (self.encode_bins(x) - self.means) * PIECEWISE_SCALE])


class ReferenceMlp(nn.Module):
    """One member of the built-in MLP."""

    def __init__(self, params, inputs, feature_count, output_count, seed, bag):
        super().__init__()
        self.params, self.step, self.dropout_key = params, 0, random_streams.draw_dropout_key(seed, bag)
        self.periodic_columns = [index for index in inputs.numeric_indices for _ in range(params["frequencies"])]
        self.source_columns = [*range(feature_count), *inputs.bin_columns, *self.periodic_columns]
        shape = (len(inputs.numeric_indices), params["frequencies"])
        for name, values in draw_periodic_weights(params["frequency_scale"], shape, seed, bag).items():
            self.register_parameter(name, nn.Parameter(torch.tensor(values.ravel())))
        widths = [len(self.source_columns), *params["hidden"], output_count]
        self.layers = nn.ModuleList(nn.Linear(fan_in, fan_out).double() for fan_in, fan_out in pairwise(widths))
        for index, layer in enumerate(self.layers):
            weight = draw_initial_weight(params["init"], layer.weight.shape, seed, bag, 2 * index)
            bias = draw_initial_bias(params["bias_init"], layer.bias.shape, seed, bag, 2 * index + 1)
            layer.weight.data, layer.bias.data = params["init_scale"] * torch.tensor(weight), torch.tensor(bias)

    def forward(self, x):
        periodic = self.gain * torch.cos(2 * math.pi * self.frequency * x[:, self.periodic_columns] + self.phase)
        x = torch.cat([x, periodic], 1)
        for index, layer in enumerate(self.layers):
            keep_prob = self.params["keep_prob" if index else "input_keep_prob"]
            if index:
                x = getattr(F, self.params["activation"])(x)
            if self.training and keep_prob < 1:
                units = np.arange(x.shape[1]) if index else np.array(self.source_columns)
                threshold = counter_random.compute_threshold(keep_prob)
                is_kept = counter_random.is_kept(
                    self.dropout_key, self.step, index, np.arange(len(x))[:, None], units, threshold
                )
                x = x * torch.tensor(is_kept) / keep_prob
            x = layer(x)
        self.step += self.training
        return x


def compute_row_losses(loss_name, z, y, smoothing=0.0):
    """Return the losses [row] of logits z [row, output] against y [row]."""
    if loss_name == "cross_entropy":
        return F.cross_entropy(z, y, reduction="none", label_smoothing=smoothing)
    target = y.double()[:, None] if z.shape[1] == 1 else F.one_hot(y, z.shape[1]).double()
    target = target * (1 - smoothing) + smoothing / max(2, z.shape[1])
    if loss_name == "sigmoid_cross_entropy":
        return F.binary_cross_entropy_with_logits(z, target, reduction="none").sum(1)
    if loss_name == "quadratic":
        return 0.5 * F.mse_loss(z.sigmoid(), target, reduction="none").sum(1)
    return (F.huber_loss if loss_name == "huber" else F.mse_loss)(z, target, reduction="none").sum(1)


def compute_penalty(params, weights, row_count):
    """Return the sum of the L2 and L1 penalties."""
    total = sum(params["lambda"] / 2 * weight.square().sum() + params["l1"] * weight.abs().sum() for weight in weights)
    return total / row_count if params["lambda_per_sample"] else total


def create_optimizer(network, params):
    """Return the optimizer. `weight_decay` spares the biases."""
    if params["optimizer"] == "sgd":
        return torch.optim.SGD(network.parameters(), params["learning_rate"], momentum=params["momentum"])
    betas = (0.9, params["beta2"])
    if params["optimizer"] == "adam":
        return torch.optim.Adam(network.parameters(), params["learning_rate"], betas)
    groups = [
        {
            "params": [weight for weight in network.parameters() if weight.ndim > 1],
            "weight_decay": params["weight_decay"],
        },
        {"params": [weight for weight in network.parameters() if weight.ndim <= 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, params["learning_rate"], betas)


def create_scheduler(optimizer, params, steps_per_epoch):
    """Return a scheduler to call after each step."""
    total_steps = params["epochs"] * steps_per_epoch
    warmup_steps = round(params["warmup"] * total_steps)

    def compute_factor(step):
        factor = params["lr_decay"] ** (step // steps_per_epoch)
        if step < warmup_steps:
            return factor * (step + 1) / warmup_steps
        progress = (step - warmup_steps) / max(1, total_steps - warmup_steps)
        return factor * (1 + math.cos(math.pi * progress)) / 2 if params["schedule"] == "cosine" else factor

    return torch.optim.lr_scheduler.LambdaLR(optimizer, compute_factor)


def compute_row_weights(params, problem, y, sample_weights):
    """Return the factors on the rows' losses, before bootstrapping."""
    weights = sample_weights.astype(float)
    if params["class_weight"]:
        totals = {label: weights[y == label].sum() for label in sorted(set(y))}
        rarest = problem.positive_class if problem.class_count == 2 else min(totals, key=totals.get)
        for label, total in totals.items():
            is_balanced = params["class_weight"] == "balanced"
            weights[y == label] *= 1 / total if is_balanced else params["class_weight"] if label == rarest else 1
    return weights / weights.mean()


def train_network(network, params, split, row_weights, seed, bag, start_epoch):
    """Yield the mean training loss and a copy of the network after each epoch."""
    device = next(network.parameters()).device
    x, y = (torch.tensor(array, device=device) for array in split)
    counts = torch.tensor(random_streams.draw_bootstrap_counts(seed, bag, len(x)) * row_weights, device=device)
    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    batch_size = len(x) if params["batch_size"] == "full" else params["batch_size"]
    optimizer = create_optimizer(network, params)
    scheduler = create_scheduler(optimizer, params, math.ceil(len(x) / batch_size))
    for epoch in range(1, params["epochs"] + 1):
        start_epoch(epoch)
        loss_sum = 0.0
        order = torch.tensor(random_streams.draw_row_order(seed, epoch, len(x)), device=device)
        for row_indices in order.split(batch_size):
            z = network(x[row_indices])
            losses = (
                compute_row_losses(params["loss"], z, y[row_indices], params["label_smoothing"]) * counts[row_indices]
            )
            optimizer.zero_grad()
            (losses.mean() + compute_penalty(params, matrices, len(x))).backward()
            optimizer.step()
            scheduler.step()
            loss_sum += losses.sum().item()
            for weight in matrices[:-1] if params["max_norm"] else []:
                norms = weight.data.flatten(1).norm(dim=1).view(-1, *[1] * (weight.ndim - 1))
                weight.data *= (params["max_norm"] / norms).clamp(max=1)
        yield loss_sum / len(x), copy.deepcopy(network).eval()


def compute_probabilities(loss_name, z):
    """Return the outputs [row, output] that an ensemble averages."""
    if loss_name in ("mse", "huber"):
        return z
    return z.softmax(1) if loss_name == "cross_entropy" else z.sigmoid()


def predict_classes(values):
    """Return class indices [row] for logits or outputs [row, output]."""
    return (values[:, 0] > 0.5).long() if values.shape[1] == 1 else values.argmax(1)


@torch.no_grad()
def predict_ensemble(networks, params, problem, split):
    """Return the losses and the predictions [row] of `networks` combined by `bag_combine`."""
    x, y = map(torch.tensor, split)
    logits = [network(x.to(next(network.parameters()).device)).cpu() for network in networks]
    z = decision_values = logits[0]
    if len(networks) > 1:
        z = decision_values = torch.stack([compute_probabilities(params["loss"], member) for member in logits]).mean(0)
        if params["loss"] not in ("mse", "huber"):
            z = z.log() if params["loss"] == "cross_entropy" else z.logit()
    losses = compute_row_losses(params["loss"], z, y).numpy()
    if not problem.class_count:
        return losses, z[:, 0].numpy()
    predicted_classes = predict_classes(decision_values)
    if len(networks) > 1 and params["bag_combine"] == "vote":
        votes = sum(F.one_hot(predict_classes(member_logits), problem.class_count) for member_logits in logits)
        means = (
            torch.cat([1 - decision_values, decision_values], 1) if decision_values.shape[1] == 1 else decision_values
        ).clamp(min=0)
        predicted_classes = means.masked_fill(votes < votes.amax(1, keepdim=True), -1).argmax(1)
    return losses, predicted_classes.numpy()


def fit_target_functions(problem, y):
    """Return the functions from y to the training target, and from a network's output to y."""
    if problem.class_count or not (problem.folds or problem.target_transform):
        return (lambda values: values,) * 2
    zero = -problem.target_center / problem.target_scale
    forward, inverse = lambda values: values, lambda values: values.clip(zero if y.min() >= zero else None)
    if problem.target_transform:
        offset, limit = problem.target_transform == "log1p", math.e * (y.max() * problem.target_scale + 1)
        limit = limit if offset else limit - math.e
        forward = lambda values: np.log(values * problem.target_scale + offset)  # noqa: E731
        inverse = lambda values: (np.exp(values).clip(offset, limit) - offset) / problem.target_scale  # noqa: E731
    mean, deviation = forward(y).mean(), forward(y).std()
    return lambda values: (forward(values) - mean) / deviation, lambda values: inverse(values * deviation + mean)


def train_fold(params, problem, train_split, validation, fold, seed, module_factory, device):
    """Return each epoch's training loss, and the losses and predictions of the fold's validation rows."""
    inputs, row_indices = ReferenceInputs(params, train_split[0]), fold.train_indices[: params["train_size"]]
    encode_targets, decode_outputs = fit_target_functions(problem, train_split[1][fold.train_indices])
    train, validation = (
        (inputs.transform_rows(x[indices]), encode_targets(y[indices]))
        for (x, y), indices in ((train_split, row_indices), (validation, fold.validation_indices))
    )
    sample_weights = problem.row_weights.get("train", np.ones(len(train_split[1])))[row_indices]
    row_weights = compute_row_weights(params, problem, train[1], sample_weights)
    has_single_output = problem.class_count == 0 or (problem.class_count == 2 and params["loss"] == "mse")
    member_histories = []
    for bag in range(1, params["bags"] + 1) if params["bags"] > 1 else [0]:
        start_epoch = lambda epoch: torch.manual_seed(random_streams.draw_module_seed(seed, 0, epoch))  # noqa: E731
        if module_factory:
            torch.manual_seed(random_streams.draw_module_seed(seed, bag, 0))
            network = module_factory().double().to(device)
        else:
            output_count = 1 if has_single_output else problem.class_count
            network = ReferenceMlp(params, inputs, train_split[0].shape[1], output_count, seed, bag)
        member_histories.append(list(train_network(network, params, train, row_weights, seed, bag, start_epoch)))
    epochs = []
    for epoch in zip(*member_histories, strict=True):
        losses, predictions = predict_ensemble([network for _, network in epoch], params, problem, validation)
        epochs.append((np.mean([loss for loss, _ in epoch]), losses, decode_outputs(predictions)))
    return epochs


def compute_reference_curve(params, problem, train_split, validation, seed, module_factory=None, device="cpu"):
    """Return one dict of metrics per epoch. `device` applies to a module, whose dropout masks depend on it."""
    folds = problem.folds or [Fold(np.arange(len(train_split[1])), np.arange(len(validation[1])))]
    fold_histories = [
        train_fold(
            PARAM_DEFAULTS | params,
            problem,
            train_split,
            validation,
            fold,
            seed + (index << 64),
            module_factory,
            device,
        )
        for index, fold in enumerate(folds)
    ]
    row_indices = np.concatenate([fold.validation_indices for fold in folds])
    y, weights = (
        validation[1][row_indices],
        problem.row_weights.get("validation", np.ones(len(row_indices)))[row_indices],
    )
    curve = []
    for epoch in zip(*fold_histories, strict=True):
        train_losses, losses, predictions = map(np.hstack, zip(*epoch, strict=True))
        metrics = {"train_loss": train_losses.mean(), "val_loss": np.average(losses, weights=weights.astype(float))}
        if problem.class_count:
            metrics["val_accuracy"] = np.average(predictions == y, weights=weights.astype(float))
        else:
            squared_error = np.average((predictions - y) ** 2, weights=weights.astype(float))
            metrics["val_rmse"] = math.sqrt(squared_error) * problem.target_scale
        curve.append(metrics)
    return curve
