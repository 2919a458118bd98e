"""The models that Quadrel is measured on: how to build each in PyTorch, and what to feed it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import networks
import torch
import torchvision
import transformers

Tensors = dict[str, Any]
TOKENS = 128


@dataclass(frozen=True)
class Architecture:
    #: Builds the network with random weights.
    build: Callable[[], Any]
    #: Random inputs for a batch size, named as the network's arguments are.
    inputs: Callable[[int], Tensors]
    outputs: tuple[str, ...] = ("logits",)
    #: The Hugging Face repository with pretrained weights, and the class that loads them.
    pretrained: tuple[str, str] | None = None
    #: Those weights as a published ONNX file, OWNER/REPOSITORY/PATH, to use instead of an export.
    published: str | None = None


def from_config(model: str, **settings: Any) -> Callable[[], Any]:
    def build() -> Any:
        kind = getattr(transformers, model)
        return kind(kind.config_class(**settings))

    return build


def from_torchvision(name: str, **settings: Any) -> Callable[[], Any]:
    return lambda: torchvision.models.get_model(name, **settings)


def detr() -> Any:
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    return from_config("DetrForObjectDetection", backbone_config=backbone, num_labels=91)()


def tokens(batch: int) -> Tensors:
    return {"input_ids": torch.randint(1000, 30000, (batch, TOKENS))}


def long_prompt(batch: int) -> Tensors:
    return {"input_ids": torch.randint(1000, 30000, (batch, 4096))}


def padded_tokens(batch: int) -> Tensors:
    lengths = torch.randint(TOKENS // 2, TOKENS - 8, (batch, 1))
    mask = (torch.arange(TOKENS) < lengths).long()
    return {"input_ids": tokens(batch)["input_ids"] * mask, "attention_mask": mask}


def typed_tokens(batch: int) -> Tensors:
    return padded_tokens(batch) | {"token_type_ids": torch.zeros(batch, TOKENS, dtype=torch.long)}


def with_decoder(encoder: Callable[[int], Tensors]) -> Callable[[int], Tensors]:
    return lambda batch: (
        encoder(batch) | {"decoder_input_ids": tokens(batch)["input_ids"][:, :16].clone()}
    )


def token_and_past(batch: int) -> Tensors:
    past = torch.randn(batch, 12, 2, 12, TOKENS - 1, 64)
    return {"input_ids": tokens(batch)["input_ids"][:, :1].clone(), "past": past}


def noise(name: str, *shape: int) -> Callable[[int], Tensors]:
    return lambda batch: {name: torch.randn(batch, *shape)}


BERT = ("google-bert/bert-base-uncased", "BertModel")
PIXELS = noise("pixel_values", 3, 224, 224)
IMAGES = noise("x", 3, 224, 224)
SMALL = {
    "hidden_size": 512,
    "intermediate_size": 1376,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
}
HIDDEN = ("last_hidden_state",)
ENCODED = ("last_hidden_state", "pooler_output")

ARCHITECTURES = {
    "resnet-50": Architecture(
        from_config("ResNetForImageClassification", num_labels=1000),
        PIXELS,
        pretrained=("microsoft/resnet-50", "ResNetForImageClassification"),
    ),
    "bert-base": Architecture(from_config("BertModel"), padded_tokens, ENCODED, BERT),
    "bert-base-unmasked": Architecture(from_config("BertModel"), tokens, ENCODED, BERT),
    "minilm": Architecture(
        from_config("BertModel", hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
        typed_tokens,
        HIDDEN,
        pretrained=("sentence-transformers/all-MiniLM-L6-v2", "BertModel"),
        published="Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
    ),
    "vit-b16": Architecture(
        from_config("ViTForImageClassification", num_labels=1000),
        PIXELS,
        pretrained=("google/vit-base-patch16-224", "ViTForImageClassification"),
    ),
    "gpt2": Architecture(
        from_config("GPT2LMHeadModel"),
        tokens,
        pretrained=("openai-community/gpt2", "GPT2LMHeadModel"),
    ),
    "gpt2-past": Architecture(networks.Gpt2Step, token_and_past, ("logits", "present")),
    "t5-small": Architecture(
        from_config("T5ForConditionalGeneration"), with_decoder(padded_tokens)
    ),
    "whisper-tiny": Architecture(
        from_config("WhisperForConditionalGeneration"),
        with_decoder(noise("input_features", 80, 3000)),
    ),
    "detr": Architecture(detr, PIXELS, ("logits", "pred_boxes")),
    "wav2vec2": Architecture(from_config("Wav2Vec2ForCTC"), noise("input_values", 16000)),
    "mobilenet-v3": Architecture(from_torchvision("mobilenet_v3_large"), IMAGES),
    "efficientnet-b0": Architecture(from_torchvision("efficientnet_b0"), IMAGES),
    "unet": Architecture(networks.UNet, noise("x", 3, 128, 128)),
    "lstm": Architecture(lambda: networks.Tagger(torch.nn.LSTM), tokens),
    "llama-small": Architecture(
        from_config("LlamaForCausalLM", num_key_value_heads=2, **SMALL), padded_tokens
    ),
    "llama-long": Architecture(
        from_config(
            "LlamaModel",
            hidden_size=2048,
            intermediate_size=5632,
            num_hidden_layers=4,
            num_attention_heads=16,
            num_key_value_heads=4,
            max_position_embeddings=4096,
        ),
        long_prompt,
        HIDDEN,
    ),
    "gru": Architecture(lambda: networks.Tagger(torch.nn.GRU), tokens),
    "convnext-tiny": Architecture(
        from_config("ConvNextForImageClassification", num_labels=1000, layer_scale_init_value=0.5),
        PIXELS,
    ),
    "swin-tiny": Architecture(from_config("SwinForImageClassification", num_labels=1000), PIXELS),
    "segformer": Architecture(from_config("SegformerForSemanticSegmentation"), PIXELS),
    "mobilevit": Architecture(
        from_config("MobileViTForImageClassification", num_labels=1000), PIXELS
    ),
    "densenet-121": Architecture(from_torchvision("densenet121"), IMAGES),
    "shufflenet-v2": Architecture(from_torchvision("shufflenet_v2_x1_0"), IMAGES),
    "deeplab-v3": Architecture(
        from_torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None), IMAGES, ("out",)
    ),
    "r3d-18": Architecture(from_torchvision("r3d_18"), noise("x", 3, 8, 56, 56)),
    "deberta-small": Architecture(
        from_config(
            "DebertaV2Model",
            vocab_size=30000,
            relative_attention=True,
            position_buckets=64,
            pos_att_type=["p2c", "c2p"],
            **SMALL,
        ),
        padded_tokens,
        HIDDEN,
    ),
    "bloom-small": Architecture(
        from_config("BloomForCausalLM", vocab_size=30000, hidden_size=384, n_head=6), padded_tokens
    ),
}
