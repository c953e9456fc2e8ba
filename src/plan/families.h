// Names each family's problem and tiling. The back ends' interfaces need no more, so a change to
// one family doesn't recompile the others.
#pragma once

namespace tilewright {

struct AttentionProblem;
struct AttentionTiling;
struct CombineProblem;
struct CopyProblem;
struct CopyTiling;
struct ElementwiseProblem;
struct ElementwiseTiling;
struct HeadProblem;
struct HeadTiling;
struct MatmulProblem;
struct MatmulTiling;
struct PermuteProblem;
struct QuantProblem;
struct RowTiling;
struct ReduceProblem;
struct ReduceTiling;
struct RouteProblem;
struct SampleProblem;
struct SelectProblem;
struct TokenTiling;
struct TopkProblem;

}  // namespace tilewright
