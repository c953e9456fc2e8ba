// Picks the kind of team that a plan asks for.
#pragma once

#include <type_traits>

#include "cuda/reduce/column_team.cuh"
#include "cuda/reduce/row_team.cuh"

namespace tilewright::cuda {

/// Calls `visit` with the team's type. Pairs of columns are left to the reductions.
template <class Visit>
auto with_team(const ReduceProblem& problem, const FiberTeams& teams, const Visit& visit) {
  const auto of_size = [&]<int kBytes>(std::integral_constant<int, kBytes>) {
    switch (teams.access) {
      case Access::kAlignedRows:
        return visit(std::type_identity<RowTeam<kBytes, Access::kAlignedRows>>());
      case Access::kFlatRows:
        return visit(std::type_identity<RowTeam<kBytes, Access::kFlatRows>>());
      case Access::kAnyRows:
        return visit(std::type_identity<RowTeam<kBytes, Access::kAnyRows>>());
      case Access::kTinyFibers:
        return visit(std::type_identity<ColumnTeam<kBytes, Access::kTinyFibers>>());
      default:
        return visit(std::type_identity<ColumnTeam<kBytes>>());
    }
  };
  return problem.bytes(Role::kX) == 4 ? of_size(std::integral_constant<int, 4>())
                                      : of_size(std::integral_constant<int, 2>());
}

}  // namespace tilewright::cuda
