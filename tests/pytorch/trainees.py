"""Small modules that give a loss, with their batches."""

import torch
from torch import nn
from torch.nn import functional

WORDS, TOKENS, WIDTH, HEADS = 50, 8, 16, 2


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        )
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))

    def forward(self, images, labels):
        x = self.stem(images)
        y = self.block(x)
        y += x
        return functional.cross_entropy(self.head(y.relu_()), labels)

    @staticmethod
    def batch(size):
        return torch.randn(size, 3, 8, 8), torch.randint(5, (size,))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        # The keys' bias has no gradient but rounding, which Adam would amplify.
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))

    def forward(self, x, **masking):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, **masking)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


class Transformer(nn.Module):
    def __init__(self, padding=None):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=padding)
        self.positions = nn.Parameter(torch.randn(TOKENS, WIDTH) * 0.1)
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def encode(self, ids, **masking):
        x = self.words(ids) + self.positions
        for block in self.blocks:
            x = block(x, **masking)
        return x


class Bert(Transformer):
    def __init__(self):
        super().__init__(padding=0)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 3))

    def forward(self, ids, mask, labels):
        x = self.encode(ids, attn_mask=mask[:, None, None])
        return functional.cross_entropy(self.head(x[:, 0]), labels)

    @staticmethod
    def batch(size):
        mask = torch.arange(TOKENS) < torch.randint(2, TOKENS + 1, (size, 1))
        return torch.randint(WORDS, (size, TOKENS)), mask, torch.randint(3, (size,))


class Gpt(Transformer):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight
        nn.init.normal_(self.head.weight, std=0.1)

    def forward(self, ids, labels):
        logits = self.head(self.encode(ids, is_causal=True))
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten()), logits

    @staticmethod
    def batch(size):
        text = torch.randint(WORDS, (size, TOKENS + 1))
        return text[:, :-1], text[:, 1:]
