// A macro set before the include, which changes what torch's headers declare.
#define STRIP_ERROR_MESSAGES
#include <torch/torch.h>

#define PASTE(a, b) a##b

#ifdef __x86_64__
#include <immintrin.h>
__attribute__((target("sse4.1"))) int larger(int a, int b) {
  return _mm_extract_epi32(_mm_max_epi32(_mm_set1_epi32(a), _mm_set1_epi32(b)), 2);
}
#else
int larger(int a, int b) { return std::max(a, b); }
#endif

template <typename T, typename = void>
struct Streams : std::false_type {};
template <typename T>
struct Streams<T, std::void_t<decltype(std::declval<std::ostream&>() << std::declval<T>())>>
    : std::true_type {};

template <typename T, typename = void>
struct HasLgamma : std::false_type {};
template <typename T>
struct HasLgamma<T, std::void_t<decltype(std::declval<T>().lgamma())>> : std::true_type {};

// Worse matches than torch's own, which must win.
template <typename... T>
std::string toString(T...) { return "fallback"; }
template <typename T>
std::string name_of(T value) { return toString(value); }

struct Thrice : torch::autograd::Function<Thrice> {
  static at::Tensor forward(torch::autograd::AutogradContext*, at::Tensor x) { return x * 3; }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext*,
                                                 torch::autograd::variable_list gradients) {
    return {gradients[0] * 3};
  }
};

// Static registration, through torch and through a template that nothing calls.
TORCH_LIBRARY(tricks, library) {
  library.def("thrice", [](at::Tensor x) { return Thrice::apply(x); });
}
static int registered = 0;
template <typename T>
struct Registrar { static inline int token = ++registered; };
inline int never_called() { return Registrar<int>::token; }

template class c10::ArrayRef<short>;

std::map<std::string, std::string> lookups() {
  auto text = [](const auto& value) { return (std::ostringstream() << value).str(); };
  std::map<std::string, std::string> found;
  try {
    TORCH_CHECK(false, "the message");
  } catch (const c10::Error& error) {
    found["macro"] = text(error.msg().find("the message") == std::string::npos);
  }
  found["operator"] = text(torch::nn::ReLU());
  found["overload"] = name_of(at::kHalf);
  found["detected operator"] = text(Streams<c10::Layout>::value);
  found["detected member"] = text(HasLgamma<at::Tensor>::value);
  found["specialisation"] = text(std::numeric_limits<c10::Half>::digits);
  found["hash"] = text(std::is_default_constructible_v<std::hash<c10::Device>>);
  found["math overload"] = text(sizeof(std::exp(c10::complex<double>(1))));
  found["pasted"] = text(PASTE(torch::li, nspace)(0, 1, 3).PASTE(cum, sum)(0)[2].item<double>());
  found["factory"] = text(torch::ones({1}, torch::requires_grad()).requires_grad());
  found["intrinsic"] = text(larger(3, 4));
  found["registered"] = text(registered);
#if __has_include(<torch/nn/modules/linear.h>) && defined(TORCH_MODULE)
  found["has_include"] = text(torch::nn::Linear(2, 3)->weight.numel());
#endif
  return found;
}
