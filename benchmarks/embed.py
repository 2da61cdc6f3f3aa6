"""Embeds 2,000 sentences from Python's own documentation: embed.py MODEL FILE."""

import random
import re
import sys
import sysconfig
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer

text = " ".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
sentences = sorted(set(re.findall(r"[A-Z][a-z]+ [a-z ,'-]{30,120}\.", " ".join(text.split()))))
rows = SentenceTransformer(f"sentence-transformers/{sys.argv[1]}").encode(random.Random(0).sample(sentences, 2000))
pq.write_table(pa.table({"emb": list(rows)}), sys.argv[2])
