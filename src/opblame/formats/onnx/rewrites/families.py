"""Groups of ops that the same rewrites fit."""

UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus "
    "Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
    "Mod Mul Or Pow PRelu Sub Sum Where Xor"
)
REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
POOLS = "AveragePool LpPool MaxPool"
GLOBAL_POOLS = "GlobalAveragePool GlobalLpPool GlobalMaxPool"
CONVOLUTIONS = "Conv ConvInteger FusedConv QLinearConv"
SOFTMAXES = "Hardmax LogSoftmax Softmax"
MOVEMENTS = (
    "CenterCropPad Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Pad Reshape ReverseSequence Slice "
    "SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze"
)
