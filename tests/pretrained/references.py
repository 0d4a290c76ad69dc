"""The text nets computed without netcli."""

import numpy as np


def hub_file(source, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(source, name)


def tokenizer_of(path, max_length):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if tokenizers.__version__.startswith("0."):
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_length)
        return tokenizer
    tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(max_length), None
    return tokenizer.compile()


def bert_states(ids, tensors, heads, segments=0):
    """One text's last states, in float64, from tensors with their published names."""
    from scipy.special import erf, softmax

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-12)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    x = tensors["embeddings.word_embeddings.weight"][ids].astype(float)
    x += tensors["embeddings.position_embeddings.weight"][: len(ids)]
    x = norm(
        x + tensors["embeddings.token_type_embeddings.weight"][segments], "embeddings.LayerNorm"
    )
    for at in range(sum(name.endswith("query.bias") for name in tensors)):
        own = f"encoder.layer.{at}"
        query, key, value = (
            linear(x, f"{own}.attention.self.{part}").reshape(len(x), heads, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        mixed = softmax(query @ key.mT / np.sqrt(key.shape[-1]), axis=-1) @ value
        mixed = linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{own}.attention.output.dense")
        x = norm(x + mixed, f"{own}.attention.output.LayerNorm")
        up = linear(x, f"{own}.intermediate.dense")
        down = linear(up * (1 + erf(up / np.sqrt(2))) / 2, f"{own}.output.dense")
        x = norm(x + down, f"{own}.output.LayerNorm")
    return x


class OnnxMinilm:
    """Xenova's export of all-MiniLM-L6-v2 in ONNX Runtime, on batches sorted by length."""

    def __init__(self, threads=0):
        import onnxruntime

        source, options = "Xenova/all-MiniLM-L6-v2", onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(hub_file(source, "onnx/model.onnx"), options)
        self._tokenizer = tokenizer_of(hub_file(source, "tokenizer.json"), 256)

    def __call__(self, texts, batch_size=32):
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch(texts)]
        lengths, sums = np.array(list(map(len, ids))), np.empty((len(texts), 384), np.float32)
        order = lengths.argsort()
        for start in range(0, len(texts), batch_size):
            rows = order[start : start + batch_size]
            mask = np.arange(lengths[rows].max()) < lengths[rows, None]
            padded = np.zeros(mask.shape, np.int64)
            padded[mask] = [index for row in rows for index in ids[row]]
            feed = {
                "input_ids": padded,
                "attention_mask": mask.astype(np.int64),
                "token_type_ids": np.zeros_like(padded),
            }
            sums[rows] = (mask[:, None].astype(np.float32) @ self._session.run(None, feed)[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
