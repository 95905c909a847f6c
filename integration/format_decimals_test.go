package integration

import (
	"fmt"
	"testing"
)

const decimalsFixturePipeline = `name: fixture
sources:
  feed:
    type: file
    path: ./in
    settle: 0s
    columns: {id: bigint, seq: bigint, part: "decimal(38,18)", total: "decimal(38,2)"}
targets:
  lake: {type: iceberg, warehouse: /proc/self/cwd/warehouse}
  file: {type: sqlite, path: ./history.db}
flows:
  rows: {from: feed, into: lake.main.rows, steps: [select: [id, seq / total AS share, part * part AS square]]}
  latest:
    from: feed
    into: file.main.latest
    steps: [select: [id, seq, seq / total AS share]]
    auto_cdc: {keys: [id], sequence_by: [seq]}
  ordered: {from: feed, into: file.main.ordered, auto_cdc: {keys: [id], sequence_by: [seq / 100000.0]}}
  shares: {from: feed, steps: [select: [id, seq / total AS share, total]]}
  sums:
    from: shares
    into: lake.main.sums
    steps: [aggregate: {group_by: [id], select: [sum(share) AS s, sum(1 / total) AS r, count(*) / sum(total) AS q]}]
`

func TestFlowsGoOnWhoseDecimalsWereStoredWithOtherScales(t *testing.T) {
	const header = "id,seq,part,total\n"
	write := func(t *testing.T, f *sourceFlow) {
		f.Write(t, "varve.yaml", decimalsFixturePipeline)
		f.Write(t, "in/1.csv", header+"1,1,0.5,4\n2,1,0.5,8\n")
		f.capture(t)
	}
	eachFixture(t, "decimals", write, func(t *testing.T, f *sourceFlow) {
		f.Write(t, "varve.yaml", decimalsFixturePipeline)
		f.Write(t, "in/2.csv", header+"1,2,12,4\n")
		f.capture(t)
		f.Write(t, "in/3.csv", header+"3,1,1,3000000000\n")
		f.capture(t)
		f.wantRows(t, "id share square", []string{"query", "rows", "--where", "share IS NOT NULL"},
			"1 0.500000000000000000 144.000000000000000000", "3 0.000000000333333333 1.000000000000000000")
		f.wantRows(t, "id share__1", []string{"query", "rows", "--where", "share IS NULL"}, "1 0.250000000",
			"2 0.125000000")
		f.wantRows(t, "share", []string{"history", "latest", "--where", "id = 1"},
			"0.250000000000000000", "0.500000000000000000")
		f.wantRows(t, "__START_AT", []string{"history", "ordered", "--where", "id = 1"}, "0.000010000", "0.000020000")
		f.wantRows(t, "id s r q", []string{"query", "sums", "--where", "id < 3"},
			"1 0.750000000 0.500000000 0.250000000", "2 0.125000000 0.125000000 0.125000000")
	})
}

const viewsFixturePipeline = `name: fixture
sources:
  db: {type: postgres, url: %q}
targets:
  file: {type: sqlite, path: ./history.db}
flows:
  shares: {from: db.public.o, into: file.main.shares, steps: [aggregate: {select: [sum(amount / 3) AS s]}], auto_cdc: {}}
  endings:
    from: db.public.o
    into: file.main.endings
    steps: [aggregate: {group_by: ["substr(card, -2) AS ending"], select: [count(*) AS n]}]
    auto_cdc: {}
`

func TestStoredViewsKeepTheirTypesAndGetTheRightGroups(t *testing.T) {
	write := func(t *testing.T, f *sourceFlow) {
		db, keep := newFixtureDatabase(t, f)
		db.Exec(t, "CREATE TABLE o (id int PRIMARY KEY, amount numeric(10,2), card text); INSERT INTO o VALUES (1, 1, "+
			"'a12'), (2, 1, 'b12')")
		f.Write(t, "varve.yaml", fmt.Sprintf(viewsFixturePipeline, db.URL))
		f.capture(t)
		keep()
	}
	eachFixture(t, "views", write, func(t *testing.T, f *sourceFlow) {
		db := openFixtureDatabase(t, f)
		f.Write(t, "varve.yaml", fmt.Sprintf(viewsFixturePipeline, db.URL))
		db.Exec(t, "INSERT INTO o VALUES (3, 3, 'c12'); DELETE FROM o WHERE id = 1")
		for range 2 {
			f.capture(t)
			f.wantRows(t, "ending n", []string{"query", "endings"}, "12 2")
			f.wantRows(t, "s", []string{"history", "shares"}, "0.666666666", "1.333333333")
			f.Run(t, "verify")
			f.loseState(t)
		}
	})
}
