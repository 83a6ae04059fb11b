"""Randomly initialised transformers with a few thousand parameters, and learnable examples."""

import random
import string
from dataclasses import dataclass, field

import torch
import transformers

from workbench.data.examples import Examples, Span, Task
from workbench.training.objectives.answering import QuestionAnsweringObjective
from workbench.training.objectives.classification import ClassificationObjective
from workbench.training.objectives.masking import MaskedLMObjective
from workbench.training.objectives.tagging import TaggingObjective
from workbench.training.pretrained import PretrainedLoader
from workbench.training.runner import TransformerRunner

FAST_PATH_ARCHITECTURES = ["bert", "roberta", "xlm-roberta", "distilbert"]
STOCK_ARCHITECTURES = ["deberta-v2", "xlnet", "modernbert"]
OBJECTIVES = ["single", "multi", "paired", "tagging", "qa", "mlm"]
FILLER_WORDS = ["the", "a", "some", "here", "with", "and", "of", "we", "saw", "near"]
NAMES_BY_LABEL = {"person": ["Ada", "Grace Hopper", "Ole"], "place": ["Oslo", "New York", "Tromsø"]}
VOCABULARY_WORDS = (
    "apple pear plum blåbær cherry melon hammer drill wrench chisel pliers zzyx qwop vrkk xuxu "
    "jjig kwyj red green blue black fine dull weird film take who where"
)


@dataclass
class RecordingReporter:
    """A reporter that stores its events in memory."""

    fractions: list = field(default_factory=list)
    phases: list = field(default_factory=list)
    curves: dict = field(default_factory=dict)
    notes: list = field(default_factory=list)

    def progress(self, fraction, phase=""):
        self.fractions.append(fraction)
        self.phases.append(phase)

    def metrics(self, step, **values):
        for name, value in values.items():
            self.curves.setdefault(name, []).append((step, value))

    def note(self, text, *, warning=False):
        self.notes.append(text)

    def flush(self):
        pass

    def rewind(self, step):
        self.curves = {k: [p for p in points if p[0] <= step] for k, points in self.curves.items()}


def _build_tokenizer(architecture):
    words = " ".join(
        [
            VOCABULARY_WORDS,
            *FILLER_WORDS,
            *(name for names in NAMES_BY_LABEL.values() for name in names),
        ]
    )
    corpus = [[f" {words}", *words.split()]] * 2
    if architecture in ("gpt2", "llama"):
        untrained = transformers.GPT2Tokenizer({"<|endoftext|>": 0}, [])
    elif "roberta" in architecture:
        special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        untrained = transformers.RobertaTokenizer(
            {token: n for n, token in enumerate(special_tokens)}, []
        )
    elif architecture == "xlnet":
        special_tokens = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>"]
        pieces = [
            *special_tokens,
            *sorted({f"▁{word}" for word in words.split()}),
            "▁",
            *sorted({*words}),
        ]
        return transformers.XLNetTokenizer([(piece, -1.0) for piece in pieces])
    else:
        letters = sorted(
            {*words, *string.ascii_letters, *string.digits, *string.punctuation} - {" "}
        )
        special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        pieces = dict.fromkeys(
            [*special_tokens, *words.split(), *letters, *(f"##{c}" for c in letters)]
        )
        vocabulary = {piece: number for number, piece in enumerate(pieces)}
        return transformers.BertTokenizer(vocabulary, do_lower_case=False)
    return untrained.train_new_from_iterator(corpus, 700, show_progress=False)


def write_base_model(directory, architecture="bert", dropout=0.1, width=32, positions=128):
    """Save a randomly initialised two-layer model with its tokenizer, and return the path."""
    tokenizer = _build_tokenizer(architecture)
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    if architecture == "xlnet":
        sizes = {"d_model": width, "n_layer": 2, "n_head": 2, "d_head": width // 2, "d_inner": 64}
    else:
        intermediate_key = "hidden_dim" if architecture == "distilbert" else "intermediate_size"
        sizes |= {intermediate_key: 2 * width, "max_position_embeddings": positions}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **sizes
    )
    config.update({key: dropout for key in config.to_dict() if "dropout" in key})
    if "deberta" in architecture:
        config.update({"relative_attention": True, "pos_att_type": ["c2p", "p2c"]})
    config.initializer_range = 0.1
    torch.manual_seed(0)
    causal = architecture in ("gpt2", "llama")
    model_class = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    model_class.from_config(config).save_pretrained(directory)
    if architecture == "llama":
        tokenizer.chat_template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(directory)
    return str(directory)


def generate_examples(objective, count=24, seed=0, max_filler_words=12):
    """Return a task and `count` examples for `objective`.

    Each text has a person, a place or both among filler words, and they determine its targets.
    """
    rng = random.Random(seed)
    texts = []
    entities = []
    for _ in range(count):
        entity_labels = rng.sample(
            list(NAMES_BY_LABEL), rng.randint(1, 2 if objective != "single" else 1)
        )
        text = ""
        spans = []
        for label in entity_labels:
            text += "".join(
                f"{word} " for word in rng.choices(FILLER_WORDS, k=rng.randint(1, max_filler_words))
            )
            spans.append(
                Span(len(text), len(text + (name := rng.choice(NAMES_BY_LABEL[label]))), label)
            )
            text += f"{name} "
        texts.append(text.strip())
        entities.append(tuple(spans))
    if objective == "mlm":
        return Task("text"), Examples(texts)
    if objective == "tagging":
        return Task("tagging", tuple(NAMES_BY_LABEL)), Examples(texts, spans=entities)
    questions = ["who" if spans[0].label == "person" else "where" for spans in entities]
    if objective == "qa":
        answers = [(spans[0]._replace(label=""),) for spans in entities]
        return Task("qa", paired=True), Examples(texts, questions, spans=answers)
    task = Task(
        "classification", tuple(NAMES_BY_LABEL), objective == "multi", objective == "paired"
    )
    max_labels = 2 if task.multi_label else 1
    labels = [[span.label for span in spans][:max_labels] for spans in entities]
    return task, Examples(texts, questions if task.paired else None, task.encode_label_sets(labels))


def build_transformer(base, task, max_length=0, stride=8):
    pretrained = PretrainedLoader(base)
    tokens = pretrained.load_tokenizer(max_length)
    objective = {
        "classification": lambda: ClassificationObjective(tokens, task),
        "tagging": lambda: TaggingObjective(tokens, task, stride),
        "qa": lambda: QuestionAnsweringObjective(tokens, stride),
        "text": lambda: MaskedLMObjective(tokens, 0.3, packed=False),
    }[task.kind]()
    torch.manual_seed(0)
    return TransformerRunner(pretrained.load_model(objective), objective)
