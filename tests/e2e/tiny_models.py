"""Models with random weights that fit in a ConfigMap, so that real workers start at once."""

import torch
import transformers

from tests.worker.tiny import SMALL, tiny_model, write_tokenizer

_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_chat_model(folder):
    tiny_model(folder)
    (folder / "chat_template.jinja").write_text(_TEMPLATE)


def write_embedding_model(folder):
    torch.manual_seed(0)
    sizes = ("vocab_size", "hidden_size", "intermediate_size", "num_attention_heads")
    config = transformers.BertConfig(num_hidden_layers=1, **{size: SMALL[size] for size in sizes})
    transformers.BertModel(config).save_pretrained(folder)
    write_tokenizer(folder)
