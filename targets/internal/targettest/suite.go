package targettest

import (
	"testing"

	"github.com/varve-cdc/varve/merge"
)

// Connect opens a store once more, as another process would, and closes it with the test.
type Connect func() merge.Target

// Run holds a kind of target to the contract. NewStore makes an empty store for one test.
// The target must refuse what its limits name, and keep all else exactly.
func Run(t *testing.T, newStore func(*testing.T) Connect, refuses ...Limit) {
	l := limits(refuses)
	for _, test := range []struct {
		name string
		run  func(*testing.T, Connect)
	}{
		{"AnEmptyStoreHasNothing", emptyStore},
		{"EveryTypeComesBackExactly", l.everyType},
		{"AwkwardTablesComeBackOrAreRefused", l.awkwardTables},
		{"KeysThatLookAlikeStayApart", similarKeys},
		{"EveryTypeCanBeAKey", keyTypes},
		{"AKeyMayHaveANull", nullKeys},
		{"LargeValuesComeBack", largeValues},
		{"VersionsAreReplacedAndRemoved", replaceAndRemove},
		{"RandomEditsMatchAModel", randomEdits},
		{"OlderRowsReadNullInAnAddedColumn", addedColumn},
		{"AChangedDefinitionIsRefused", changedDefinition},
		{"TypesWidenAndKeepTheirValues", widening},
		{"RenamedColumnsKeepTheirValues", renaming},
		{"ARewrittenTableTakesOtherTypesAndKeys", rewriting},
		{"EveryKindOfSequenceIsOrdered", sequences},
		{"ClosedVersionsAreRewrittenAndReopened", lateEvents},
		{"AnInsertOnlyTableTakesLargeBytes", insertOnly},
		{"Type1RowsAreAlwaysCurrent", type1},
		{"NamesAreKeptExactly", l.oddNames},
		{"FiltersSelectExactly", filters},
		{"AScanStopsAtYieldsError", stoppedScan},
		{"ASnapshotIgnoresLaterCommits", isolation},
		{"AnAbortedBatchLeavesNothing", abort},
		{"ProgressAndCheckpointsSurviveARestart", progress},
		{"GapsAreUpsertedByTableAndStart", gaps},
		{"AFencedWriterCommitsNothing", fencing},
		{"AFlowCannotWriteAnothersTable", foreignTable},
		{"RetiredTablesAreKeptAndTheFlowIsNew", retire},
		{"AFencedWriterRetiresNothing", fencedRetire},
		{"KeysColumnsAndOldVersionsAreErased", erasure},
		{"ARetiredTableIsErasedToo", erasureOfRetired},
		{"FlowsCommitSideBySide", sideBySide},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, newStore(t)) })
	}
}
