// A runner for `--target command`, on ONNX Runtime's C++ interface: run_onnx MODEL INPUTS OUTPUTS
// It takes each input's shape from N.npy and its values from N.bin, and writes N.bin for each output.
//
//   g++ -std=c++17 run_onnx.cpp -I$ORT/include/onnxruntime/core/session -L$ORT/lib -Wl,-rpath,$ORT/lib -lonnxruntime

#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <regex>

static std::string read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// A .npy file's first line has its shape, as in (1, 3, 224, 224).
static std::vector<int64_t> shape_in(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string header;
  std::getline(file.seekg(10), header);
  const std::string sizes = header.substr(header.find('('));
  const std::regex number("[0-9]+");
  std::vector<int64_t> shape;
  for (std::sregex_iterator each(sizes.begin(), sizes.end(), number), end; each != end; ++each)
    shape.push_back(std::stoll(each->str()));
  return shape;
}

static size_t bytes_of(ONNXTensorElementDataType type) {
  // By ONNX's numbers: float, uint8, int8, uint16, int16, int32, int64, string, bool, float16, double, uint32, uint64.
  static const std::vector<size_t> sizes = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};
  return sizes.at(type);
}

int main(int count, char** words) try {
  if (count != 4) throw std::runtime_error("usage: run_onnx MODEL INPUTS OUTPUTS");
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  Ort::Env env(ORT_LOGGING_LEVEL_ERROR);
  Ort::Session session(env, words[1], Ort::SessionOptions());
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::IoBinding binding(session);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);

  std::vector<std::string> data(session.GetInputCount());
  for (size_t place = 0; place < data.size(); place++) {
    const std::string stem = std::string(words[2]) + "/" + std::to_string(place);
    const auto shape = shape_in(stem + ".npy");
    const auto type = session.GetInputTypeInfo(place).GetTensorTypeAndShapeInfo().GetElementType();
    auto& bytes = data[place] = read(stem + ".bin");
    binding.BindInput(session.GetInputNameAllocated(place, allocator).get(),
                      Ort::Value::CreateTensor(memory, bytes.data(), bytes.size(), shape.data(), shape.size(), type));
  }
  for (size_t place = 0; place < session.GetOutputCount(); place++)
    binding.BindOutput(session.GetOutputNameAllocated(place, allocator).get(), memory);
  session.Run(Ort::RunOptions(), binding);

  size_t place = 0;
  for (const auto& output : binding.GetOutputValues()) {
    const auto info = output.GetTensorTypeAndShapeInfo();
    std::ofstream(std::string(words[3]) + "/" + std::to_string(place++) + ".bin", std::ios::binary)
        .write(static_cast<const char*>(output.GetTensorRawData()),
               info.GetElementCount() * bytes_of(info.GetElementType()));
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
