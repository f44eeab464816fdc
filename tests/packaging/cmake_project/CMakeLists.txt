cmake_minimum_required(VERSION 3.16)
project(user C)

find_package(stowage 0.1 REQUIRED)
add_executable(allocate allocate.c)
target_link_libraries(allocate PRIVATE stowage::stowage)
