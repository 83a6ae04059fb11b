"""The graph attention network of `graph-gnn`, with its input batching, training and inference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, global_mean_pool
from xxhash import xxh3_64

from workbench.data.arrays import compute_start_offsets, concatenate_ranges
from workbench.data.claims import NEGATION
from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.graph import names
from workbench.graph.evidence import Evidence
from workbench.graph.store import Graph, get_graph_cache
from workbench.models.classifier import Floats
from workbench.training.device import use_fast_fp32_matmul
from workbench.training.fitting import split_into_batches
from workbench.training.frozen import FrozenNetwork
from workbench.training.learner import Batch, Inputs, Learner, move_to_device
from workbench.training.objectives.classification import ClassificationObjective
from workbench.training.pretrained import PretrainedLoader
from workbench.training.runner import Runner

# Whether a node is mentioned, is mentioned by name, is absent from the graph, follows a negation,
# is linked to another mentioned entity, and whether any entity of its mention is.
NODE_FEATURE_COUNT = 6
# An edge's direction, whether it is on a connecting path, and its relation's cosine with the claim.
EDGE_FEATURE_COUNT = 3

HEAD_COUNT = 4
LAYER_COUNT = 2
PREDICTION_BATCH_SIZE = 256


class TextEmbedder:
    """Embeds texts with a frozen encoder, and caches the embeddings on disk with the graph."""

    def __init__(self, pretrained: PretrainedLoader, max_length: int) -> None:
        self._tokens = pretrained.load_tokenizer(max_length)
        self._backbone = pretrained.load_backbone()
        objective = ClassificationObjective(self._tokens, Task("classification"), "never")
        self._runner = Runner(
            FrozenNetwork(self._backbone, self._tokens.hf_tokenizer, pooled_layer_count=1),
            objective,
        )
        self.embedding_size: int = self._backbone.config.hidden_size
        fingerprint = xxh3_64(str(self._tokens.max_length).encode())
        for weight in self._backbone.parameters():
            fingerprint.update(weight.detach().flatten()[:64].cpu().numpy().tobytes())
        self._cache_name = f"vectors-{fingerprint.hexdigest()}"

    def embed_texts(self, graph: Graph, texts: Sequence[str]) -> Floats:
        """Return a unit-length embedding for each text."""

        def compute(uncached_texts: list[str]) -> list[bytes]:
            with torch.autocast(self._backbone.device.type, enabled=False):
                return [
                    vector.tobytes() for vector in self._runner.predict(Examples(uncached_texts))
                ]

        flat = np.frombuffer(
            b"".join(get_graph_cache(graph, self._cache_name).get(texts, compute)), np.float32
        )
        embeddings = flat.reshape(len(texts), self.embedding_size)
        return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-9))

    def save(self, directory: Path) -> None:
        self._backbone.save_pretrained(directory)
        self._tokens.hf_tokenizer.save_pretrained(directory)


class Subgraphs:
    """The subgraphs of many claims as concatenated arrays, from which batches are sliced.

    Attributes:
        embeddings: The embedding of each distinct claim, entity name and relation name.
        claims: Each claim's index in `embeddings`.
        nodes: For each node, its index in `embeddings` followed by its features.
        edges: For each edge: source, target, direction, index in `embeddings`, is connecting.
        sizes: The node counts and the edge counts of the subgraphs.
        starts: The offsets of the subgraphs in `nodes` and in `edges`.
    """

    def __init__(self, evidence: Sequence[Evidence], embedder: TextEmbedder) -> None:
        graph = evidence[0].graph
        text_ids: dict[str, int] = {}
        nodes: list[list[float]] = []
        edges: list[tuple[int, ...]] = []
        sizes = []
        claims = []
        for subgraph in evidence:
            node_features = _compute_node_features(subgraph)
            node_ids = {entity: index for index, entity in enumerate(node_features)}
            for entity, features in node_features.items():
                name = names.format_name(graph.name(entity)) if entity >= 0 else ""
                nodes.append([text_ids.setdefault(name, len(text_ids)), *features])
            for triple_index, (head, relation, tail) in enumerate(subgraph.triples):
                relation_name = " ".join(names.split_words(graph.relations[relation]))
                text_id = text_ids.setdefault(relation_name, len(text_ids))
                is_connecting = triple_index < subgraph.connecting_count
                edges.append((node_ids[head], node_ids[tail], 1, text_id, is_connecting))
                edges.append((node_ids[tail], node_ids[head], 0, text_id, is_connecting))
            sizes.append((len(node_features), 2 * len(subgraph.triples)))
            claims.append(text_ids.setdefault(subgraph.claim, len(text_ids)))
        self.embeddings = embedder.embed_texts(graph, list(text_ids))
        self.claims = np.array(claims)
        self.nodes = np.array(nodes, np.float64)
        self.edges = np.array(edges, int).reshape(-1, 5)
        self.sizes = np.array(sizes).T
        self.starts = [compute_start_offsets(counts) for counts in self.sizes]

    def build_batch(self, rows: Positions) -> dict[str, Any]:
        """Return the network's inputs for the claims at `rows`, as one disjoint graph."""
        node_counts, edge_counts = self.sizes[:, rows]
        graph_ids = np.arange(len(rows))
        nodes = self.nodes[concatenate_ranges(self.starts[0][rows], node_counts)]
        edges = self.edges[concatenate_ranges(self.starts[1][rows], edge_counts)]
        relations, relation_ids = np.unique(edges[:, 3], return_inverse=True)
        return {
            "claims": self.embeddings[self.claims[rows]],
            "nodes": self.embeddings[nodes[:, 0].astype(int)],
            "node_features": nodes[:, 1:].astype(np.float32),
            "graph_ids": np.repeat(graph_ids, node_counts),
            "edge_index": (
                edges[:, :2] + np.repeat(compute_start_offsets(node_counts), edge_counts)[:, None]
            ).T.copy(),
            "relations": self.embeddings[relations],
            "relation_ids": relation_ids,
            "edge_features": edges[:, [2, 4]].astype(np.float32),
        }


def _compute_node_features(evidence: Evidence) -> dict[int, list[float]]:
    """Return each node's features by entity id. A name absent from the graph gets an id below 0."""
    in_claim = set(evidence.entities)
    nodes = {}
    previous_end = 0
    linked = {
        end
        for triple in evidence.triples
        if triple[0] in in_claim and triple[2] in in_claim
        for end in triple[::2]
    }
    for index, (start, end, entities, is_name) in enumerate(evidence.mentions):
        is_negated = bool(NEGATION.search(evidence.claim, previous_end, start))
        previous_end = end
        for entity in entities or [-1 - index]:
            nodes[entity] = [
                1.0,
                is_name,
                entity < 0,
                is_negated,
                entity in linked,
                not linked.isdisjoint(entities),
            ]
    for triple in evidence.triples:
        for entity in triple[::2]:
            nodes.setdefault(entity, [0.0] * NODE_FEATURE_COUNT)
    return nodes or {-1: [0.0] * NODE_FEATURE_COUNT}


class Gnn(nn.Module):
    """A graph attention network that classifies a claim from its subgraph.

    Attribute names are the keys of saved weights, so they must not change.
    """

    def __init__(
        self, embedding_size: int, hidden_size: int, label_count: int, dropout: float
    ) -> None:
        super().__init__()
        self.node = nn.Linear(embedding_size, hidden_size)
        self.marks = nn.Linear(NODE_FEATURE_COUNT, hidden_size)
        self.relation = nn.Linear(embedding_size, hidden_size)
        self.edge_marks = nn.Linear(EDGE_FEATURE_COUNT, hidden_size)
        self.claim = nn.Linear(embedding_size, hidden_size)
        self.asked = nn.Linear(embedding_size, hidden_size)
        self.layers = nn.ModuleList(
            GATConv(
                hidden_size,
                hidden_size // HEAD_COUNT,
                HEAD_COUNT,
                edge_dim=hidden_size // HEAD_COUNT,
            )
            for _ in range(LAYER_COUNT)
        )
        self.attended = nn.Linear(hidden_size, hidden_size // HEAD_COUNT)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Sequential(
            nn.Linear(3 * hidden_size, hidden_size),
            nn.ReLU(),
            self.dropout,
            nn.Linear(hidden_size, label_count),
        )

    def forward(self, inputs: Inputs) -> Tensor:
        claims = inputs["claims"]
        graph_ids = inputs["graph_ids"]
        edge_index = inputs["edge_index"]
        scale = claims.shape[1] ** 0.5  # the embeddings have unit norm
        relevance = (inputs["nodes"] * claims[graph_ids]).sum(1, keepdim=True)
        states = self.node(self.dropout(inputs["nodes"] * relevance * scale / 4))
        states = states + self.marks(inputs["node_features"])

        edge_graph_ids = graph_ids[edge_index[0]]
        relation_ids = inputs["relation_ids"]
        claim = self.dropout(claims * scale)
        cosines = (inputs["relations"] @ claims.T)[relation_ids, edge_graph_ids][:, None]
        edges = (
            self.relation(inputs["relations"] * scale)[relation_ids]
            * self.asked(claim)[edge_graph_ids]
        )
        edges = (edges + self.edge_marks(torch.cat([inputs["edge_features"], cosines], 1))).relu()
        # A GAT uses an edge's features only for attention, so add them to its target node too.
        states = states + global_mean_pool(edges, edge_index[1], len(states))
        for layer in self.layers:
            states = states + layer(states.relu(), edge_index, self.attended(edges))
        states = states.relu()
        is_mentioned = inputs["node_features"][:, 0] > 0
        pooled = [
            global_mean_pool(states[selection], graph_ids[selection], len(claims))
            for selection in (slice(None), is_mentioned)
        ]
        logits: Tensor = self.head(self.dropout(torch.cat([*pooled, self.claim(claim)], 1)))
        return logits.float()


class SubgraphLearner(Learner):
    """Adapts the network to the training loop."""

    def __init__(
        self, network: Gnn, evidence: Sequence[Evidence], embedder: TextEmbedder, targets: Mask
    ) -> None:
        self.module = network
        self.rows = len(evidence)
        self._subgraphs = Subgraphs(evidence, embedder)
        self._targets = targets.argmax(axis=1)

    def batches(self, rows: Positions, size: int, random: np.random.Generator) -> list[Batch]:
        result = []
        for indices in split_into_batches(rows, size):
            inputs = self._subgraphs.build_batch(indices) | {"targets": self._targets[indices]}
            result.append(Batch(inputs, len(inputs["claims"]), len(inputs["nodes"])))
        return result

    def loss(self, inputs: Inputs) -> Tensor:
        return nn.functional.cross_entropy(self.module(inputs), inputs["targets"], reduction="sum")


def predict_logits(network: Gnn, evidence: Sequence[Evidence], embedder: TextEmbedder) -> Floats:
    """Return the logits of one or more claims, given their subgraphs."""
    subgraphs = Subgraphs(evidence, embedder)
    device = next(network.parameters()).device
    chunks = np.array_split(np.arange(len(evidence)), len(evidence) // PREDICTION_BATCH_SIZE + 1)
    with torch.no_grad(), use_fast_fp32_matmul():
        logits = [network(move_to_device(subgraphs.build_batch(rows), device)) for rows in chunks]
    return torch.cat(logits).cpu().numpy()
