#include "core/host.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace retrograd {
namespace {

// A made-up tree of control groups.
class CpuQuota : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << line << '\n';
  }
  [[nodiscard]] std::optional<int> quota(const std::string& membership) const {
    return cpu_quota(root_.string(), membership);
  }

 private:
  std::filesystem::path root_ = testing::TempDir() + "retrograd_groups_" + std::to_string(getpid());
};

TEST_F(CpuQuota, IsTheTightestOfAnyAncestorRoundedUp) {
  write("cpu.max", "max 100000");
  write("pod/cpu.max", "250000 100000");
  write("pod/job/cpu.max", "800000 100000");
  EXPECT_EQ(quota("0::/pod/job\n"), 3);
  EXPECT_EQ(quota("0::/\n"), std::nullopt);
}

TEST_F(CpuQuota, ReadsVersionOneForTheCpuControllerOnly) {
  write("cpu/job/cpu.cfs_quota_us", "50000");
  write("cpu/job/cpu.cfs_period_us", "100000");
  EXPECT_EQ(quota("5:memory:/other\n4:cpu,cpuacct:/job\n"), 1);
  EXPECT_EQ(quota("3:cpuset:/job\n"), std::nullopt);
  write("cpu/job/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(quota("4:cpu,cpuacct:/job\n"), std::nullopt);
}

TEST_F(CpuQuota, IgnoresWhatItCannotRead) {
  write("job/cpu.max", "100000 0");
  for (const char* membership : {"", "nonsense", "0::/missing\n", "0::/job\n"}) {
    EXPECT_EQ(quota(membership), std::nullopt) << membership;
  }
}

}  // namespace
}  // namespace retrograd
