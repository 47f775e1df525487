"""The operators of ONNX Runtime that wgonnx leaves out, under the advice that their users get."""

from __future__ import annotations

OPERATORS = {
    "it holds a whole generation loop: export the decoder by itself, as `optimum-cli export onnx` "
    "does, or skip ONNX Runtime's convert_generation and give its Whisper exporter "
    "--no_beam_search_op; then choose the tokens in Python": """
        BeamSearch GreedySearch Sampling WhisperBeamSearch
    """,
    "it is a step of a search for tokens or their timings: return the logits or scores, and do "
    "that step in Python": """
        BifurcationDetector ConvStateReplay DynamicTimeWarping GatedDeltaNetStateReplay Mamba2Verify
        NGramRepeatBlock SpeculativePrefixCommit
    """,
    "it holds a model that was compiled for another accelerator: use the original file": """
        EPContext Snpe
    """,
    "it packs many requests into one for a server: export without packing mode or "
    "use_paged_attention": """
        PackedAttention PackedMultiHeadAttention PagedAttention RemovePadding RestorePadding
        PackedSparseAttentionIndexer PackedSparseAttentionIndexerMerge SparsePagedAttention
        VarlenCausalConvWithState VarlenNGramHashMapping
    """,
    "it is for NVIDIA's GPUs: optimise, quantise or build the model for the CPU or WebGPU": """
        DecoderAttention DecoderMaskedSelfAttention DequantizeWithOrder GatedDeltaNet
        GatedRelativePositionBias GemmFloat8 GemmaRotaryEmbedding LongformerAttention
        MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight QOrderedAttention QOrderedGelu
        QOrderedLayerNormalization QOrderedLongformerAttention QOrderedMatMul QuantizeWithOrder
        RMSNormRotary SparseAttention
    """,
    "it is for training: export the model for inference": """
        BiasDropout BitmaskBiasDropout BitmaskDropout IsAllFinite TorchEmbedding
    """,
    "export it with the standard's DFT, of opset 17 and later": """
        ComplexMul ComplexMulConj Irfft Rfft
    """,
    "wgonnx lacks its format of weights: quantise to MatMulNBits or QMoE": """
        DequantizeBFP GatherPacked MatMulFpQ4 MatMulPacked MoEPacked QuantizeBFP
    """,
    "ONNX Runtime fused it from operators that wgonnx has: use the file as it was before": """
        FusedMatMulActivation MatMulNBitsMlp MatMulNBitsQLoRA MatMulNBitsQkv MoEGroupRouter
        RouterGateUpProj
    """,
    "it is rare: export it as standard operators, or give the session an op of your own": """
        AttnLSTM BranchwiseRMSNorm DynamicSparseAttention EngramGate HyperConnectionLowRankMix
        HyperConnectionPostMix HyperConnectionPreMix MaxpoolWithMask MulInteger NGramHashMapping
        QLinearReduceMean ReduceSumInteger SampleOp SparseAttentionIndexer SparseToDenseMatMul
        WordConvEmbedding
    """,
}
"""Of com.microsoft."""

_LAID_OUT = (
    "ONNX Runtime laid the model out for one processor: use the original file, or save the "
    "optimised one at the level ORT_ENABLE_EXTENDED of the CPU provider"
)
DOMAINS = {"com.microsoft.nchwc": _LAID_OUT, "com.ms.internal.nhwc": _LAID_OUT}


def advice(domain: str, name: str) -> str | None:
    if domain != "com.microsoft":
        return DOMAINS.get(domain)
    return next((text for text, names in OPERATORS.items() if name in names.split()), None)
