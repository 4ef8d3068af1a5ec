"""The search behind the host's tiling classes. It follows the rules of Huawei's published one, in a shorter form."""
