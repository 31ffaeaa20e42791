"""The tiny checkpoint with an untrained vision tower that works. Images move its numbers a bit."""

import json
import shutil

import torch
import transformers

SOFT_TOKENS = 70  # The fewest that the image processor allows.
_MEDIA_TOKENS = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
_MEDIA_TOKENS |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
_PROCESSOR = {
    "processor_class": "Gemma4Processor",
    "image_seq_length": SOFT_TOKENS,
    "image_processor": {
        "image_processor_type": "Gemma4ImageProcessor",
        "max_soft_tokens": SOFT_TOKENS,
    },
    "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
    "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
}


def build(tiny, folder, strength=0.02):
    """With a strength of 0, it takes images and ignores them."""
    torch.manual_seed(0)
    config = transformers.DiffusionGemmaConfig.from_pretrained(tiny)
    config.vision_config.position_embedding_size = 3 * SOFT_TOKENS
    config.vision_config.default_output_length = SOFT_TOKENS
    model = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(
        tiny, config=config, ignore_mismatched_sizes=True
    )
    for name, weight in model.named_parameters():
        if "vision" in name and weight.ndim > 1:
            torch.nn.init.normal_(weight, std=strength if "embed_vision" in name else 0.1)
    model.save_pretrained(folder)
    shutil.copy(tiny / "generation_config.json", folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny, extra_special_tokens=_MEDIA_TOKENS)
    tokenizer.save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(_PROCESSOR))
    return folder
