package statement

import (
	"reflect"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/record"
)

func describe(effects []Effect) string {
	kinds := map[Kind]string{Touch: "touch", Rewrite: "rewrite", Truncate: "truncate", Create: "create", Drop: "drop",
		DropDatabase: "drop-database", Rename: "rename", MoveColumn: "move-column", LoseIndex: "lose-index",
		Opaque:        "opaque",
		AddForeignKey: "add-foreign-key", DropForeignKey: "drop-foreign-key"}
	var texts []string
	for _, e := range effects {
		if e.Kind != Touch {
			texts = append(texts,
				strings.Join(strings.Fields(kinds[e.Kind]+" "+e.Table.String()+" "+e.To.Table+e.Column+" "+e.NewColumn), " "))
		}
	}
	return strings.Join(texts, ", ")
}

func TestEachStatementHasItsEffects(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"truncate t", "truncate d.t"},
		{"/* TRUNCATE u */ TRUNCATE -- v\n TABLE `e`.`a``b` # w", "truncate e.a`b"},
		{"/*!40000 DROP TABLE IF EXISTS a, e.b */", "drop d.a, drop e.b"},
		{"DROP TEMPORARY TABLE t", ""},
		{"DROP SCHEMA IF EXISTS e", "drop-database e."},
		{"CREATE OR REPLACE DATABASE e", "drop-database e."},
		{"CREATE OR REPLACE TABLE t (a int)", "rewrite d.t"},
		{"CREATE TABLE IF NOT EXISTS t (a int)", "create d.t"},
		{"CREATE DEFINER=`u`@`%` TRIGGER g AFTER INSERT ON t FOR EACH ROW DELETE FROM u", ""},
		{"RENAME TABLE t TO _t_del, _t_gho TO t", "rename d.t _t_del, rename d._t_gho t"},
		{"RENAME USER a TO b", ""},
		{"SET STATEMENT max_statement_time = 1 FOR TRUNCATE t", "truncate d.t"},
		{"DROP INDEX i ON e.t", "lose-index e.t"},

		{"ALTER TABLE t ADD c decimal(10,2) DEFAULT NULL COMMENT 'NOT, DROP x', ADD INDEX (c), ALGORITHM=INPLACE", ""},
		{"ALTER TABLE t ENGINE=InnoDB ROW_FORMAT=DYNAMIC", ""},
		{"ALTER TABLE t ADD (a int, b int NOT NULL)", "rewrite d.t"},
		{"ALTER TABLE t ADD c int DEFAULT 7", "rewrite d.t"},
		{"ALTER TABLE t ADD c int GENERATED ALWAYS AS (id)", "rewrite d.t"},
		{"ALTER TABLE t ADD c timestamp", "rewrite d.t"},
		{"ALTER IGNORE TABLE t ADD UNIQUE (c)", "rewrite d.t"},
		{"ALTER TABLE t COMMENT 'x' ENGINE=MyISAM", "rewrite d.t"},
		{"ALTER TABLE t CONVERT TO CHARACTER SET ascii", "rewrite d.t"},
		{"ALTER TABLE t DROP PARTITION p, q", "rewrite d.t"},
		{"ALTER TABLE t ADD PARTITION (PARTITION p VALUES IN (1), PARTITION q VALUES IN (2))", ""},
		{"ALTER TABLE t EXCHANGE PARTITION p WITH TABLE e.u", "rewrite d.t, rewrite e.u"},
		{"ALTER TABLE t WAIT 5 DROP COLUMN IF EXISTS `key`", "move-column d.t key"},
		{"ALTER TABLE t RENAME COLUMN a TO b", "move-column d.t a b"},
		{"ALTER TABLE t CHANGE a b int, CHANGE c c int", "move-column d.t a b, rewrite d.t, rewrite d.t"},
		{"ALTER TABLE t ADD c int, ALTER COLUMN C SET DEFAULT 5", "rewrite d.t"},
		{"ALTER TABLE t ADD c int, ALTER v SET DEFAULT 5", ""},
		{"ALTER TABLE t DROP FOREIGN KEY k, ADD FOREIGN KEY (a) REFERENCES p (a) ON DELETE RESTRICT",
			"drop-foreign-key d.t"},
		{"ALTER TABLE t RENAME TO u", "rename d.t u"},
		{"ALTER TABLE t SYNTAX OF THE FUTURE", "rewrite d.t"},

		{"UPDATE e.u JOIN f.w USING (id) SET a = 1", "opaque d., opaque e., opaque f."},
		{"DELETE FROM e.u, t USING e.u, t", "opaque d., opaque e."},
		{"SELECT `e`.`writes`()", "opaque d., opaque e."},
		{"LOAD DATA INFILE 'x' INTO TABLE t", "opaque d."},
	} {
		if got := describe(Effects(c.text, "d", 0)); got != c.want {
			t.Errorf("%s\n gives %q, want %q", c.text, got, c.want)
		}
	}
}

func TestTheSessionsModeDecidesWhereQuotesEnd(t *testing.T) {
	const text = `ALTER TABLE t COMMENT 'a\', DROP "v" -- '`
	for mode, want := range map[uint64]string{0: "", noBackslashEscapes | ansiQuotes: "move-column d.t v"} {
		if got := describe(Effects(text, "d", mode)); got != want {
			t.Errorf("mode %x gives %q, want %q", mode, got, want)
		}
	}
}

func TestForeignKeysAreReadInEachForm(t *testing.T) {
	parent := record.Name{Namespace: "e", Table: "p"}
	for text, want := range map[string]ForeignKey{
		"CREATE TABLE e.t (a int COMMENT 'REFERENCES', " +
			"CONSTRAINT `k,` FOREIGN KEY i (a, `b`) REFERENCES p (x, y) MATCH FULL ON UPDATE SET NULL)": {
			Name: "k,", Columns: []string{"a", "b"}, Parent: parent, ParentColumns: []string{"x", "y"}, OnUpdate: SetNull,
		},
		"ALTER TABLE t ADD CONSTRAINT FOREIGN KEY (a) REFERENCES e.p (x) ON UPDATE NO ACTION ON DELETE CASCADE": {
			Columns: []string{"a"}, Parent: parent, ParentColumns: []string{"x"}, OnDelete: Cascade,
		},
		"ALTER TABLE t ADD COLUMN a int REFERENCES e.p ON DELETE SET NULL": {
			Columns: []string{"a"}, Parent: parent, OnDelete: SetNull,
		},
	} {
		var got []ForeignKey
		for _, e := range Effects(text, "d", 0) {
			if e.Kind == AddForeignKey {
				got = append(got, *e.ForeignKey)
			}
		}
		if !reflect.DeepEqual(got, []ForeignKey{want}) {
			t.Errorf("%s\n gives %+v, want %+v", text, got, want)
		}
	}
}
