#pragma once
constexpr int MOST_TENSORS = 8;
