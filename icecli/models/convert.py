"""Converts a Llama-architecture safetensors folder to a Q8_0 GGUF, without torch."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from icecli.base.errors import IceError
from icecli.base.report import Reporter

_TYPES = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}


def require_convertible(repo: str, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    """Refuse a model that cannot be converted, before its weights are downloaded."""
    problem = ""
    if config.get("model_type") != "llama":
        problem = f"its architecture is {config.get('model_type')}, not llama"
    elif _scales_positions(config) or config.get("quantization_config"):
        problem = "it is quantised, or scales its positions"
    elif not _pre_tokenizer(tokenizer):
        problem = "its tokenizer is not a byte-level BPE"
    if problem:
        raise IceError(f"{repo} cannot be converted: {problem}.", "Pull a GGUF of it: `ice model pull hf:REPO/FILE`.")


def convert(folder: Path, target: Path, reporter: Reporter) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(draft, "llama", use_temp_file=True)
    try:
        _describe(writer, config)
        _add_vocabulary(writer, folder, config["vocab_size"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for done, (name, weights) in enumerate(_tensors(folder)):
            reporter.progress("Converting", done, 9 * config["num_hidden_layers"] + 3)
            if renamed := names.get_name(name, try_suffixes=(".weight", ".bias")):
                _add_tensor(writer, renamed, weights, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        draft.replace(target)
    except (KeyError, ValueError) as error:
        raise IceError(f"{folder} cannot be converted ({error!r}).", "Delete it, and pull the model again.") from error
    finally:
        writer.close()
        draft.unlink(missing_ok=True)


def _describe(writer: Any, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    width = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(_rope(config).get("rope_theta") or 10000)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 writes in `rope_parameters` what earlier versions wrote in `rope_theta` and `rope_scaling`."""
    older = {"rope_theta": config.get("rope_theta"), **(config.get("rope_scaling") or {})}
    return older | (config.get("rope_parameters") or {})


def _scales_positions(config: dict[str, Any]) -> bool:
    rope = _rope(config)
    return "factor" in rope or any(rope.get(key, "default") != "default" for key in ("rope_type", "type"))


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """Return llama.cpp's name for the way that text is split before merging."""
    steps = json.dumps(tokenizer.get("pre_tokenizer"))
    if "ByteLevel" not in steps or tokenizer.get("model", {}).get("type", "BPE") != "BPE":
        return ""
    if "Digits" in steps:
        return "smollm"
    return "llama-bpe" if "Split" in steps else "gpt-2"


def _add_vocabulary(writer: Any, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", ()):
        tokens[added["id"]] = (
            added["content"],
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED,
        )
    listed = [tokens.get(id_, (f"[PAD{id_}]", gguf.TokenType.UNUSED)) for id_ in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """Yield the tensors. A safetensors file is a length, a JSON table of contents, and raw arrays."""
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, np.uint8, "r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, entry in json.loads(data[8:start].tobytes()).items():
            if name != "__metadata__":
                first, last = entry["data_offsets"]
                raw = data[start + first : start + last].view(_TYPES[entry["dtype"]])
                wide = (raw.astype(np.uint32) << 16).view(np.float32) if entry["dtype"] == "BF16" else raw
                yield name, np.asarray(wide, np.float32).reshape(entry["shape"])


def _add_tensor(writer: Any, name: str, weights: Any, config: dict[str, Any]) -> None:
    if found := re.search(r"attn_([qk])\.", name):  # llama.cpp rotates neighbouring rows, transformers the two halves.
        heads = (found[1] == "k" and config.get("num_key_value_heads")) or config["num_attention_heads"]
        weights = weights.reshape(heads, 2, -1, *weights.shape[1:]).swapaxes(1, 2).reshape(weights.shape)
    if weights.ndim == 2 and weights.shape[1] % 32 == 0:
        kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
    else:
        writer.add_tensor(name, weights)
