// Teaches a small convolutional net to tell rows from columns, then saves and reloads it.
#include <torch/torch.h>

#include <iostream>
#include <sstream>

using namespace torch::nn;

static Sequential make_net() {
    return Sequential(Conv2d(1, 4, 3), ReLU(), AdaptiveMaxPool2d(1), Flatten(), Linear(4, 2));
}

// Noise, with one bright row (label 0) or column (label 1) in each image.
static torch::Tensor images_of(const torch::Tensor& labels) {
    auto images = 0.1 * torch::randn({labels.size(0), 1, 8, 8});
    for (int64_t i = 0; i < labels.size(0); i++) {
        images[i][0].select(labels[i].item<int64_t>(), 1 + i % 6).add_(1);
    }
    return images;
}

int main() {
    torch::manual_seed(0);
    auto net = make_net();
    torch::optim::Adam optimizer(net->parameters(), 0.05);
    for (int step = 0; step < 100; step++) {
        auto labels = torch::randint(2, {32}, torch::kLong);
        optimizer.zero_grad();
        functional::cross_entropy(net->forward(images_of(labels)), labels).backward();
        optimizer.step();
    }
    std::stringstream saved;
    torch::save(net, saved);
    auto loaded = make_net();
    torch::load(loaded, saved);
    auto labels = torch::randint(2, {200}, torch::kLong);
    auto right = loaded->forward(images_of(labels)).argmax(1).eq(labels).sum().item<int64_t>();
    std::cout << right << " of 200 new images right" << std::endl;
    return right >= 190 ? 0 : 1;
}
