"""Train the background network and the context network on a graph of pairwise protein alignments.

    python -m training.networks GRAPH.npz OUTPUT_DIRECTORY

`training/homolog_graph.py` writes the graph. This module imports only NumPy and PyTorch, so that it can run on a GPU
host without the package. It uses a GPU if there is one.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

AMINO_ACID_COUNT = 20
UNKNOWN_SYMBOL = 20
OUTSIDE_SYMBOL = 21
SYMBOL_COUNT = 22
WINDOW_LENGTH = 192

# The background network. `bychance.homology.statistics.background` implements the same function.
NEAR_RADIUS = 21
FAR_RADIUS = 64
MATCH_RADIUS = 20
MAX_TWO_SIDED_LAG = 12
MAX_LAG = 64
MIN_LONG_LAG_MATCHES = 37
EMBEDDING_SIZE = 8
BACKGROUND_HIDDEN_SIZES = (64, 32)
BACKGROUND_MARGIN = MAX_LAG + MATCH_RADIUS
BACKGROUND_BATCH_SIZE = 24

# The context network. `bychance.homology.profiles.context_network` implements the same function.
CHANNEL_COUNT = 48
DILATIONS = (1, 1, 2, 4, 8)
TAP_COUNT = 5
CONTEXT_HIDDEN_SIZE = 192
CONTEXT_INPUT_COUNT = 22
MAX_ABSOLUTE_WEIGHT = 7.9
"""The search stores weights as 16-bit integers with 12 fractional bits."""
MAX_TARGET_IDENTITY = 0.26
TARGET_WALK_COUNT = 12
MIN_HOMOLOG_LENGTH = 30
INPUT_WALK_COUNT = 32
MAX_WALK_LENGTH = 4
ALIGNMENT_INPUT_FRACTION = 0.35
CONTEXT_BATCH_SIZE = 32


class HomologGraph:
    """Proteins and their pairwise alignments as directed edges, held on `device`."""

    def __init__(self, path, device):
        with np.load(path) as stored:
            arrays = {name: torch.as_tensor(stored[name].astype(np.int64), device=device) for name in stored}
        self.device = device
        self.symbols = arrays["codes"].clamp(max=UNKNOWN_SYMBOL)
        self.lengths = arrays["lengths"]
        self.offsets = self.lengths.cumsum(0) - self.lengths
        self._build_edges(arrays)
        # Large families get more samples than small ones, but far fewer than in proportion to their size.
        self.sampling_weights = self.lengths / (self.degrees + 1.0).sqrt()

    def _build_edges(self, arrays):
        """Expand the ungapped segments of each alignment into a position map for either direction."""
        pair_count = len(arrays["first_proteins"])
        pair_of_segment = torch.arange(pair_count, device=self.device).repeat_interleave(arrays["segment_counts"])
        sources = torch.cat([arrays["first_proteins"], arrays["second_proteins"]])
        destinations = torch.cat([arrays["second_proteins"], arrays["first_proteins"]])
        map_lengths = self.lengths[sources]
        map_offsets = map_lengths.cumsum(0) - map_lengths
        self.position_maps = torch.full((int(map_lengths.sum()),), -1, dtype=torch.int16, device=self.device)
        segment_lengths = arrays["segment_lengths"]
        segment_indices = torch.arange(len(segment_lengths), device=self.device).repeat_interleave(segment_lengths)
        segment_offsets = segment_lengths.cumsum(0) - segment_lengths
        steps = torch.arange(len(segment_indices), device=self.device) - segment_offsets[segment_indices]
        first_positions = arrays["first_starts"][segment_indices] + steps
        second_positions = arrays["second_starts"][segment_indices] + steps
        pairs = pair_of_segment[segment_indices]
        self.position_maps[map_offsets[pairs] + first_positions] = second_positions.short()
        self.position_maps[map_offsets[pairs + pair_count] + second_positions] = first_positions.short()
        order = sources.argsort(stable=True)
        self.edge_destinations = destinations[order]
        self.edge_map_offsets = map_offsets[order]
        self.degrees = torch.bincount(sources, minlength=len(self.lengths))
        self.first_edges = self.degrees.cumsum(0) - self.degrees

    def sample_windows(self, weights, window_count, margin=0):
        """Return random proteins, and `WINDOW_LENGTH + 2 * margin` consecutive positions in each (-1 past its ends)."""
        proteins = torch.multinomial(weights, window_count, replacement=True)
        lengths = self.lengths[proteins]
        centres = (torch.rand(window_count, device=self.device) * lengths).long()
        centres = torch.minimum(centres, lengths - WINDOW_LENGTH // 2).clamp(min=WINDOW_LENGTH // 2)
        half_length = WINDOW_LENGTH // 2 + margin
        positions = centres[:, None] + torch.arange(-half_length, half_length, device=self.device)
        is_inside = (positions >= 0) & (positions < lengths[:, None])
        return proteins, torch.where(is_inside, positions, -1)

    def get_symbols(self, proteins, positions):
        residue_indices = self.offsets[proteins][..., None] + positions.clamp(min=0)
        return torch.where(positions >= 0, self.symbols[residue_indices], OUTSIDE_SYMBOL)

    def sample_homologs(self, proteins, positions, walk_count):
        """Compose the alignments along random walks from each window.

        A walk reaches homologues that are too remote for a pairwise search, and that were not selected for their score
        against the window. Returns the last proteins (window, walk) and the aligned positions (window, walk, position).
        """
        proteins = proteins[:, None].expand(-1, walk_count)
        positions = positions[:, None].expand(-1, walk_count, -1)
        walk_lengths = torch.randint(1, MAX_WALK_LENGTH + 1, proteins.shape, device=self.device)
        for step in range(MAX_WALK_LENGTH):
            choices = (torch.rand(proteins.shape, device=self.device) * self.degrees[proteins]).long()
            edges = self.first_edges[proteins] + torch.minimum(choices, self.degrees[proteins] - 1)
            mapped = self.position_maps[self.edge_map_offsets[edges][..., None] + positions.clamp(min=0)]
            is_walking = step < walk_lengths
            positions = torch.where(is_walking[..., None] & (positions >= 0), mapped, positions)
            proteins = torch.where(is_walking, self.edge_destinations[edges], proteins)
        return proteins, positions


def sum_windows(values, first_offset, last_offset, margin):
    """Sum `values` (batch, position, ...) over an inclusive range of offsets, for all positions within the margins."""
    cumulative = torch.cat([torch.zeros_like(values[:, :1]), values.cumsum(1)], 1)
    stop = values.shape[1] - margin
    return (
        cumulative[:, margin + last_offset + 1 : stop + last_offset + 1]
        - cumulative[:, margin + first_offset : stop + first_offset]
    )


class BackgroundNetwork(nn.Module):
    """The distribution of a residue given the other residues around it."""

    def __init__(self):
        super().__init__()
        first_size, second_size = BACKGROUND_HIDDEN_SIZES
        self.embedding = nn.Embedding(SYMBOL_COUNT, EMBEDDING_SIZE)
        self.near = nn.Conv1d(EMBEDDING_SIZE, first_size, 2 * NEAR_RADIUS + 1)
        self.far = nn.Linear(2 * SYMBOL_COUNT, first_size, bias=False)
        self.hidden = nn.Linear(first_size, second_size)
        self.output = nn.Linear(second_size, AMINO_ACID_COUNT)
        self.copy_slopes = nn.Parameter(torch.full((MAX_LAG,), 0.3))
        self.copy_biases = nn.Parameter(torch.full((MAX_LAG,), -8.0))
        self.register_buffer("tap_mask", (torch.arange(2 * NEAR_RADIUS + 1) != NEAR_RADIUS).float())

    def compute_copy_weights(self, match_counts):
        """Return the weight of copying from each lag, given `match_counts` (..., lag) in the window."""
        lags = torch.arange(1, MAX_LAG + 1, device=match_counts.device)
        # Diverged repeats of a long unit are mostly domains, which are evidence of homology.
        is_allowed = (lags <= MAX_TWO_SIDED_LAG) | (match_counts >= MIN_LONG_LAG_MATCHES)
        logits = self.copy_slopes * match_counts + self.copy_biases
        # The odds of copying saturate at e^3 for each lag.
        return (3 - nn.functional.softplus(3 - logits)).exp() * is_allowed

    def forward(self, symbols):
        """Return probabilities (batch, position, amino acid) for all but `BACKGROUND_MARGIN` positions at each end."""
        margin = BACKGROUND_MARGIN
        stop = symbols.shape[1] - margin
        one_hot = nn.functional.one_hot(symbols, SYMBOL_COUNT).float()
        near_embeddings = one_hot[:, margin - NEAR_RADIUS : stop + NEAR_RADIUS] @ self.embedding.weight
        near = nn.functional.conv1d(near_embeddings.mT, self.near.weight * self.tap_mask, self.near.bias).mT
        far_before = sum_windows(one_hot, -FAR_RADIUS, -NEAR_RADIUS - 1, margin)
        far_after = sum_windows(one_hot, NEAR_RADIUS + 1, FAR_RADIUS, margin)
        far = self.far(torch.cat([far_before, far_after], 2) / 8)
        probabilities = self.output(self.hidden((near + far).relu()).relu()).softmax(2)

        # earlier[b, j, k - 1] is the symbol k positions before j.
        padded = nn.functional.pad(symbols, (MAX_LAG, 0), value=OUTSIDE_SYMBOL)
        earlier = padded.unfold(1, MAX_LAG, 1)[:, :-1].flip(2)
        later = symbols.unfold(1, MAX_LAG, 1)[:, margin + 1 : stop + 1]
        is_known = symbols[..., None] < AMINO_ACID_COUNT
        matches = ((earlier == symbols[..., None]) & is_known).float()
        match_counts = sum_windows(matches, -MATCH_RADIUS, MATCH_RADIUS, margin) - matches[:, margin:stop]
        # The predicted residue must not contribute to the counts, as the earlier residue of a pair either.
        later_matches = (later == symbols[:, margin:stop, None]) & is_known[:, margin:stop]
        later_matches[..., MATCH_RADIUS:] = False
        copy_weights = self.compute_copy_weights(match_counts - later_matches.float())
        copies = torch.zeros_like(one_hot[:, margin:stop])
        copies = copies.scatter_add(2, earlier[:, margin:stop], copy_weights)
        copies = copies.scatter_add(2, later[..., :MAX_TWO_SIDED_LAG], copy_weights[..., :MAX_TWO_SIDED_LAG])
        weights = probabilities + copies[..., :AMINO_ACID_COUNT]
        return weights / weights.sum(2, keepdim=True)

    def export_arrays(self):
        """Return the weights in the layout that the search reads."""
        match_counts = torch.arange(2 * MATCH_RADIUS + 1.0, device=self.tap_mask.device)[:, None]
        return {
            "embedding": self.embedding.weight,
            "near_weights": (self.near.weight * self.tap_mask).permute(2, 1, 0),
            "near_biases": self.near.bias,
            "far_weights": self.far.weight.T.reshape(2, SYMBOL_COUNT, -1) / 8,
            "hidden_weights": self.hidden.weight.T,
            "hidden_biases": self.hidden.bias,
            "output_weights": self.output.weight.T,
            "output_biases": self.output.bias,
            "copy_weights": self.compute_copy_weights(match_counts.expand(-1, MAX_LAG)).T,
        }


class ContextNetwork(nn.Module):
    """A remote homologue's odds for each amino acid, and its gap probabilities, given a window of a profile."""

    def __init__(self, channel_count, dilations):
        super().__init__()
        self.dilations = dilations
        self.embed = nn.Linear(CONTEXT_INPUT_COUNT, channel_count)
        self.convolve = nn.ModuleList(nn.Linear(TAP_COUNT * channel_count, channel_count) for _ in dilations)
        self.mix = nn.ModuleList(nn.Linear(channel_count, channel_count) for _ in dilations)
        self.hidden = nn.Linear(channel_count + CONTEXT_INPUT_COUNT + AMINO_ACID_COUNT, CONTEXT_HIDDEN_SIZE)
        self.output = nn.Linear(CONTEXT_HIDDEN_SIZE, AMINO_ACID_COUNT + 2)

    def forward(self, inputs):
        """Return 20 log odds, then the logits of an insertion and of a deletion, for (batch, position, input)."""
        is_inside = inputs[..., -1:]
        length = inputs.shape[1]
        state = self.embed(inputs) * is_inside
        for dilation, convolve, mix in zip(self.dilations, self.convolve, self.mix, strict=True):
            radius = TAP_COUNT // 2 * dilation
            padded = nn.functional.pad(state, (0, 0, radius, radius))
            taps = torch.cat([padded[:, tap * dilation : tap * dilation + length] for tap in range(TAP_COUNT)], 2)
            state = (state + mix(convolve(taps).relu())) * is_inside
        log_frequencies = (inputs[..., :AMINO_ACID_COUNT] + 0.02).log() / 4
        return self.output(self.hidden(torch.cat([state, inputs, log_frequencies], 2)).relu())

    def export_arrays(self):
        arrays = {name: value.T if value.ndim == 2 else value for name, value in self.state_dict().items()}
        return arrays | {"dilations": torch.tensor(self.dilations)}


def build_context_inputs(rows):
    """Return the network's inputs for alignments (batch, row, position) whose first row is the query.

    They equal those of `bychance.sequences.alignment.compute_column_frequencies`.
    """
    columns = rows.mT
    is_known = (columns < AMINO_ACID_COUNT).float()
    zeros = torch.zeros(*columns.shape[:2], SYMBOL_COUNT, device=rows.device)
    counts = zeros.scatter_add(2, columns, is_known)
    distinct_counts = (counts > 0).sum(2, keepdim=True)
    residue_weights = is_known / (counts.gather(2, columns) * distinct_counts).clamp(min=1)
    sequence_weights = residue_weights.sum(1, keepdim=True) / is_known.sum(1, keepdim=True).clamp(min=1)
    sums = zeros.scatter_add(2, columns, is_known * sequence_weights)[..., :AMINO_ACID_COUNT]
    frequencies = sums / sums.sum(2, keepdim=True).clamp(min=1e-20)
    entropy = -torch.xlogy(frequencies, frequencies).sum(2, keepdim=True)
    is_inside = (rows[:, 0, :, None] != OUTSIDE_SYMBOL).float()
    padded = nn.functional.pad(torch.cat([entropy, is_inside], 2), (0, 0, 10, 10))
    window_sums = sum_windows(padded, -10, 10, 10)
    log_diversity = window_sums[..., :1] / window_sums[..., 1:].clamp(min=1)
    return torch.cat([frequencies, log_diversity / 2, is_inside], 2) * is_inside


def compute_background_loss(network, graph, weights):
    """Return the mean negative log likelihood of the residues in random windows."""
    symbols = graph.get_symbols(*graph.sample_windows(weights, BACKGROUND_BATCH_SIZE, BACKGROUND_MARGIN))
    observed = symbols[:, BACKGROUND_MARGIN:-BACKGROUND_MARGIN]
    is_known = observed < AMINO_ACID_COUNT
    probabilities = network(symbols).gather(2, (observed * is_known)[..., None])[..., 0]
    return -(probabilities.log() * is_known).sum() / is_known.sum()


@torch.no_grad()
def predict_backgrounds(network, graph):
    """Return the background probabilities (residue, amino acid) of every residue in the graph."""
    backgrounds = torch.empty(len(graph.symbols), AMINO_ACID_COUNT, dtype=torch.float16, device=graph.device)
    for proteins in graph.lengths.argsort().split(32):
        lengths = graph.lengths[proteins]
        positions = torch.arange(-BACKGROUND_MARGIN, int(lengths.max()) + BACKGROUND_MARGIN, device=graph.device)
        is_inside = (positions >= 0) & (positions < lengths[:, None])
        probabilities = network(graph.get_symbols(proteins, torch.where(is_inside, positions, -1)))
        residue_indices = (graph.offsets[proteins][:, None] + positions)[is_inside]
        backgrounds[residue_indices] = probabilities[is_inside[:, BACKGROUND_MARGIN:-BACKGROUND_MARGIN]].half()
    return backgrounds


def sample_examples(graph, weights, window_count, input_walk_count):
    """Return the network's inputs for random windows, each aligned with up to `input_walk_count` homologues.

    Also returns other homologues, as `HomologGraph.sample_homologs` does, without the positions of any that has more
    than `MAX_TARGET_IDENTITY` with an input row. Windows for which none is left are dropped.
    """
    proteins, positions = graph.sample_windows(weights, window_count)
    rows = graph.get_symbols(*graph.sample_homologs(proteins, positions, input_walk_count))
    row_counts = (input_walk_count + 1.0) ** torch.rand(window_count, 1, 1, device=graph.device)
    is_input = torch.arange(1, input_walk_count + 1, device=graph.device)[:, None] <= row_counts
    rows = torch.cat([graph.get_symbols(proteins, positions)[:, None], torch.where(is_input, rows, OUTSIDE_SYMBOL)], 1)

    homologs, homolog_positions = graph.sample_homologs(proteins, positions, TARGET_WALK_COUNT)
    observed = graph.get_symbols(homologs, homolog_positions)
    is_observed = observed < AMINO_ACID_COUNT
    compared_counts = is_observed.float() @ (rows < AMINO_ACID_COUNT).float().mT
    is_identical = torch.where(is_observed, observed, -1).char()[:, :, None] == rows.char()[:, None]
    identities = is_identical.sum(3, dtype=torch.uint8) / (compared_counts + 5)
    is_remote = (identities.amax(2) <= MAX_TARGET_IDENTITY) & (is_observed.sum(2) >= MIN_HOMOLOG_LENGTH)
    homolog_positions = torch.where(is_remote[..., None], homolog_positions, -1)
    is_useful = is_remote.any(1)
    return build_context_inputs(rows[is_useful]), homologs[is_useful], homolog_positions[is_useful]


def compute_context_loss(network, graph, backgrounds, weights):
    """Return the negative log likelihood ratio of remote homologues against their backgrounds, plus that of their gaps.

    The likelihood is the one that the search uses, so the network learns only what the background does not explain.
    """
    alignment_count = round(CONTEXT_BATCH_SIZE * ALIGNMENT_INPUT_FRACTION)
    sequence_examples = sample_examples(graph, weights, CONTEXT_BATCH_SIZE - alignment_count, 0)
    alignment_examples = sample_examples(graph, weights, alignment_count, INPUT_WALK_COUNT)
    inputs, homologs, positions = map(torch.cat, zip(sequence_examples, alignment_examples, strict=True))
    observed = graph.get_symbols(homologs, positions)
    is_observed = observed < AMINO_ACID_COUNT
    residue_weights = is_observed / is_observed.sum(1, keepdim=True).clamp(min=1) ** 0.7
    next_positions = nn.functional.pad(positions[..., 1:], (0, 1), value=-1)
    continues = positions < positions.amax(2, keepdim=True)
    opens_gap = torch.stack([next_positions > positions + 1, (next_positions < 0) & continues], 3)

    with torch.autocast(graph.device, torch.bfloat16, enabled=has_fast_bfloat16(graph.device)):
        outputs = network(inputs).float()
    log_odds = outputs[..., :AMINO_ACID_COUNT].log_softmax(2)
    windows, walks, columns = is_observed.nonzero(as_tuple=True)
    cells = windows * WINDOW_LENGTH + columns
    residue_indices = (graph.offsets[homologs][..., None] + positions)[windows, walks, columns]
    mean_odds = (
        backgrounds.index_select(0, residue_indices) * log_odds.exp().flatten(0, 1).index_select(0, cells)
    ).sum(1)
    residue_loss = mean_odds.log() @ residue_weights[windows, walks, columns]
    residue_loss -= (log_odds.gather(2, (observed * is_observed).mT) * residue_weights.mT).sum()
    gap_logits = outputs[..., AMINO_ACID_COUNT:]
    gap_weights = (opens_gap * residue_weights[..., None]).sum(1)
    gap_loss = (nn.functional.softplus(gap_logits) * residue_weights.sum(1)[..., None] - gap_logits * gap_weights).sum()
    return (residue_loss + gap_loss) / residue_weights.sum().clamp(min=1)


def has_fast_bfloat16(device):
    return device == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def optimize_network(network, compute_loss, sampling_weights, step_count):
    """Minimise `compute_loss(weights)`, where `weights` are for sampling proteins. One protein in 50 is held out."""
    is_held_out = torch.arange(len(sampling_weights), device=sampling_weights.device) % 50 == 0
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=step_count, pct_start=0.05)
    start_time = time.monotonic()
    for step in range(1, step_count + 1):
        optimizer.zero_grad()
        compute_loss(sampling_weights * ~is_held_out).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % max(step_count // 4, 1) == 0:
            with torch.no_grad(), torch.random.fork_rng():
                torch.manual_seed(1)
                losses = [compute_loss(sampling_weights * is_held_out) for _ in range(min(step_count, 40))]
            seconds = time.monotonic() - start_time
            print(f"step {step}: held-out loss {torch.stack(losses).mean():.4f}, {seconds:.0f} s", flush=True)


def train_background_network(graph, step_count):
    torch.manual_seed(0)
    network = BackgroundNetwork().to(graph.device)

    def compute_loss(weights):
        return compute_background_loss(network, graph, weights)

    optimize_network(network, compute_loss, graph.sampling_weights, step_count)
    return network


def train_context_network(graph, backgrounds, step_count):
    torch.manual_seed(0)
    network = ContextNetwork(CHANNEL_COUNT, DILATIONS).to(graph.device)

    def compute_loss(weights):
        return compute_context_loss(network, graph, backgrounds, weights)

    optimize_network(network, compute_loss, graph.sampling_weights * (graph.degrees > 0), step_count)
    largest_weight = max(
        float(parameter.detach().abs().max()) for parameter in network.parameters() if parameter.ndim == 2
    )
    if largest_weight > MAX_ABSOLUTE_WEIGHT:
        raise OverflowError(f"a weight of {largest_weight:.2f} exceeds the limit of {MAX_ABSOLUTE_WEIGHT}")
    return network


def save_network(network, path):
    arrays = {name: value.detach().cpu().numpy().astype(np.float16) for name, value in network.export_arrays().items()}
    np.savez_compressed(path, **arrays)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--background-steps", type=int, default=1500)
    parser.add_argument("--context-steps", type=int, default=26_000)
    options = parser.parse_args(arguments)
    torch.set_float32_matmul_precision("high")
    graph = HomologGraph(options.graph, "cuda" if torch.cuda.is_available() else "cpu")
    background_network = train_background_network(graph, options.background_steps)
    save_network(background_network, options.output_directory / "background.npz")
    backgrounds = predict_backgrounds(background_network, graph)
    context_network = train_context_network(graph, backgrounds, options.context_steps)
    save_network(context_network, options.output_directory / "context.npz")


if __name__ == "__main__":
    main()
