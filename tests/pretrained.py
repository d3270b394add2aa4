"""Tiny Hugging Face models in folders, and reviews for them to read."""

import numpy as np
import pandas as pd
import torch

GOOD, BAD = ["great", "lovely", "superb"], ["awful", "broken", "dull"]
OTHER = ["the", "food", "film", "phone", "was", "very", "and", "we", "it", "really", "today", "so"]


def reviews(count, seed=0, sites="abc"):
    """One word of each text tells its label."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    texts = [
        " ".join(random.permutation([*random.choice(OTHER, random.integers(5, 14)), word])) + "."
        for word in (random.choice((BAD, GOOD)[label]) for label in labels)
    ]
    return pd.DataFrame({"site": random.choice([*sites], count), "note": texts, "liked": labels})


def as_data(table, file):
    table.to_csv(file, index=False)
    return "data=table", f"data.path={file}", "data.client_column=site", "data.target=liked"


def tiny_bert(folder, seed=0):
    """An encoder with no head. In place of pretraining, words of one mood lie close together."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *GOOD, *BAD, *OTHER]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.1}
    torch.manual_seed(seed)
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes, **still)
    model, mood = BertModel(config), 0.3 * torch.randn(32)
    vectors, attention = (
        model.embeddings.word_embeddings.weight.data,
        model.encoder.layer[0].attention,
    )
    vectors[6:9] += mood
    vectors[9:12] -= mood
    for layer in attention.self.value, attention.output.dense:
        layer.weight.data += torch.eye(32)
    model.save_pretrained(folder)
    return folder


def tiny_vit(folder):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = ViTConfig(image_size=8, patch_size=4, num_hidden_layers=1, **sizes)
    ViTModel(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
    return folder
