// The one program of the tests that needs the C++ library.
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <vector>

int main(int argc, char** argv) {
    std::ofstream("numbers.txt") << "3 1.5\n";
    int count;
    auto scale = std::make_shared<float>();
    std::ifstream("numbers.txt") >> count >> *scale;
    std::vector<float> values(count, *scale);
    try {
        std::stoi("none");
    } catch (const std::invalid_argument&) {
        std::cout << std::to_string(count) << std::setw(5) << values.at(2) << std::endl;
    }
    if (argc > 1) return values.at(argc + 5);  // uncaught
}
