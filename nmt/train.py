"""Train a translation model and measure its throughput.

python -m nmt.train precision=fp16                             a short benchmark
python -m nmt.train -m precision=fp16,fp32 batch_size=40,256   a sweep, with a report
python -m nmt.train data.source=a.en data.target=a.de max_epochs=10
python -m nmt.train resume=RUN
"""

from nmt.cli import TRAINING, measuring_command
from nmt.config import TrainConfig

if __name__ == "__main__":
    measuring_command("train", TrainConfig, TRAINING)
