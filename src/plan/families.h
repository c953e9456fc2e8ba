// Names each family's problem and tiling. The back ends' interfaces need no more, so a change to
// one family doesn't recompile the others.
#pragma once

namespace tilewright {

struct AttentionProblem;
struct AttentionTiling;
struct CopyProblem;
struct CopyTiling;
struct ElementwiseProblem;
struct ElementwiseTiling;
struct HeadProblem;
struct HeadTiling;
struct MatmulProblem;
struct MatmulTiling;
struct QuantProblem;
struct RowTiling;
struct ReduceProblem;
struct ReduceTiling;
struct SampleProblem;
struct SelectProblem;
struct TokenTiling;

}  // namespace tilewright
