"""The numbers that decide verdicts, each with what it rests on. The user's own allowance is `request.ALLOW`."""

SINGLE = 2.0**-23

# One element is wrong at this many radii, and a whole tensor at fewer in L2. Errors carried through several ops are
# rougher. In ResNet-50 and MiniLM the worst healthy op is 9.3 epsilons off in float32 and 2.7 in float16; a 1% fault is
# at least 78,000 and 8.2.
MARGIN, L2_MARGIN_OF_ONE_OP, L2_MARGIN_OF_A_REGION = 4.0, 1.5, 3.0
# Naive sums and one-pass variances are forgiven up to this. A healthy LayerNormalization of mean 1,500 is 6e-5 off.
FORGIVEN = 2e-4
# Equal but for float32 rounding, element by element, and in a sketch's epsilons. A healthy float32 ResNet-50
# accumulates 24 epsilons, and the slightest fault that we plant in it gives 9,400.
NEARLY, SKETCH_EPSILONS = 256 * SINGLE, 100
# The same for a coarser float. In float16, ResNet-50, MiniLM, YOLOv8n and ConvNeXt accumulate up to 5 epsilons, and a
# 1% fault is 10. One bucket may have this many times its share of that.
COARSE_SKETCH_EPSILONS, BUCKET_MARGIN = 6, 4
# Chosen: the levels of a quantised tensor that may be one off. A kernel that truncates would move half of them.
TIED_SHARE = 0.02

# Outputs nearer to the truth than the first need no explanation, and no well-conditioned float32 model reaches the
# second, alone or against its conversion. ResNet-50's untouched and exposed runs are 3e-7 apart.
NEGLIGIBLE, NOTICEABLE = 1e-4, 1e-3
# Outputs are far beyond sound executions at BEYOND + SCATTER / sqrt(values) times the furthest one's distance. Two
# sound runs of a uint8 ResNet-50 are 2.1% apart, so 8% is seen. One value in 100,000 is 8.5 times the largest of seven.
BEYOND, SCATTER = 2.5, 6.0
# Chosen, not measured: a tenth of a half-precision output with no original, or of a slice of small values, is lost.
HALF_PRECISION_DRIFT = SLICE_DRIFT = 0.1
# Chosen: a few labels flip at ties, and more than this share may be a fault.
FLIPPED = 0.05
# Chosen: two sound runs that differ in their kernels, such as two builds, are within this factor in their errors.
AMONG_KERNELS = 4

# A regrouping is gross past this share of a typical value, or this many epsilons. TF32 convolutions are 3e-4 off.
GROSS, GROSS_EPSILONS = 3e-4, 16
# No undeclared precision explains an op that is further off than this. bfloat16's epsilon is 0.8%.
COARSEST_ARITHMETIC = 0.05
# No fast algorithm explains more than this in L2, nor one element that is more times that from the largest value.
# Winograd's method in MNN leaves ResNet-50's convolutions up to 550 epsilons off, and one element 10,000.
FAST_ALGORITHM_EPSILONS, FAST_ALGORITHM_PEAK = 4000, 10
# Chosen: another runtime sides with the target if it is this many times nearer to it than the truth is.
NEARER = 20
# Chosen: a refusal is the same if it shares this much of its words, leaving out names and numbers.
SAME_WORDS = 0.85
