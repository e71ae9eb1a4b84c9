"""Hardware benchmarks that explain the training figures.

python -m nmt.bench bench=gram          sum(A A^T), cold and warm
python -m nmt.bench bench=shapes        W X over 49 shapes: loops, matrix-vector products, CPU and GPU matmul
python -m nmt.bench bench=crossover     the size from which the GPU beats the CPU
python -m nmt.bench bench=row_sparse    adding embedding gradients, against dense and torch.sparse
"""

from nmt.cli import measuring_command
from nmt.hardware.config import BenchConfig

if __name__ == "__main__":
    measuring_command("bench", BenchConfig, "nmt.hardware.run:run")
