package mysql

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

const (
	// weightsTimeout bounds one question about a collation.
	weightsTimeout = time.Minute

	// weightsIdle is how long the connection for those questions stays open without one.
	weightsIdle = 2 * time.Second

	// jsonCollation is that of the text which MySQL takes out of a document.
	jsonCollation = "utf8mb4_bin"
)

// collator makes the collations of columns. Those that have one collation share it.
type collator struct {
	dialect    binlog.Dialect
	weights    *lazyConn
	collations map[string]*collate.Collation
}

func newCollator(srv *server) *collator {
	return &collator{
		dialect: srv.dialect, weights: &lazyConn{address: srv.address}, collations: map[string]*collate.Collation{},
	}
}

// checkCollations ends the run if one of some tables is compared in another way than when the session began.
func (r *run) checkCollations(found []*definition) error {
	if r.observing || r.source.CompareBytes {
		return nil
	}
	c := newCollator(r.server)
	for _, d := range found {
		now := &record.Schema{Name: d.name, Collations: c.collationsOf(d)}
		for _, col := range d.columns {
			now.Columns = append(now.Columns, record.Column{Name: col.Name})
		}
		if err := r.collations.Check(now, r.selection); err != nil {
			return err
		}
	}
	return nil
}

// checkNewColumns is checkTableCollations for a table that the log shows with some columns, if one is new and is text.
func (r *run) checkNewColumns(ctx context.Context, t *table, columns []column.Column) error {
	isNewText := func(c column.Column) bool {
		kind := c.Type().Kind
		return t.collations[c.Name] == nil && (kind == record.String || kind == record.JSON)
	}
	if !slices.ContainsFunc(columns, isNewText) {
		return nil
	}
	return r.checkTableCollations(ctx, t)
}

// checkTableCollations is checkCollations for one table, before any more of its rows are compared.
func (r *run) checkTableCollations(ctx context.Context, t *table) error {
	if !r.selection.Compared(t.name) {
		return nil
	}
	only := r.selection
	only.Match = func(name record.Name) bool { return name == t.name }
	found, err := r.server.surveyDatabase(ctx, only, t.name.Namespace)
	if err != nil {
		return err
	}
	return r.checkCollations(found)
}

// collationsOf says how the server compares a table's columns. It asks the server nothing.
func (c *collator) collationsOf(d *definition) map[string]record.Collation {
	collations := map[string]record.Collation{}
	for _, col := range d.columns {
		switch name := d.collations[col.Name]; {
		case col.Class == column.Time:
			collations[col.Name] = collate.Time()
		case col.Class == column.Inet:
			collations[col.Name] = collate.Address()
		case col.Class == column.JSON:
			collations[col.Name] = collate.JSON().WithPaths(c.text(jsonCollation))
		case col.Class == column.Decimal && col.Type().Kind == record.String:
			collations[col.Name] = collate.Number()
		case name != "" && name != "binary":
			collations[col.Name] = c.text(name)
		}
	}
	return collations
}

// text returns the collation of a name. In MariaDB, what is taken out of a document keeps that of its column.
func (c *collator) text(name string) *collate.Collation {
	if known := c.collations[name]; known != nil {
		return known
	}
	text := collate.MySQL(name, &weightReader{lazyConn: c.weights, name: name})
	c.collations[name] = text
	if c.dialect == binlog.MySQL {
		text.WithPaths(c.text(jsonCollation))
	}
	return text
}

// weightReader implements collate.Server for the collation of a name.
type weightReader struct {
	*lazyConn
	name string
}

func (r *weightReader) Weigh(texts []string) ([]collate.Weights, error) {
	levels := r.levelClauses()
	var fields []string
	for _, text := range texts {
		for _, level := range levels {
			// The letter tells empty weights from NULL, which the server gives for a result that is too long.
			fields = append(fields, fmt.Sprintf("CONCAT(_binary'w', WEIGHT_STRING(%s%s))", r.literal(text), level))
		}
	}
	row, err := r.selectRow(fields)
	if err != nil {
		return nil, err
	}
	all := make([]collate.Weights, len(texts))
	for i, field := range row {
		if field == "" {
			return nil, errors.New("the weights of a text are longer than max_allowed_packet")
		}
		text := i / len(levels)
		all[text] = append(all[text], r.splitLevels([]byte(field[1:]))...)
	}
	return all, nil
}

// levelClauses returns what asks MariaDB for each level of a collation. It puts nothing between them itself.
func (r *weightReader) levelClauses() []string {
	switch isUCA1400 := strings.Contains(r.name, "_uca1400_"); {
	case isUCA1400 && strings.HasSuffix(r.name, "_as_cs"):
		return []string{" LEVEL 1", " LEVEL 2", " LEVEL 3"}
	case isUCA1400 && strings.HasSuffix(r.name, "_ai_cs"):
		return []string{" LEVEL 1", " LEVEL 3"}
	case isUCA1400 && strings.HasSuffix(r.name, "_as_ci"), strings.HasSuffix(r.name, "_w2"):
		return []string{" LEVEL 1", " LEVEL 2"}
	default:
		return []string{""}
	}
}

// splitLevels cuts MySQL's weights, of two bytes each, at the zeros that it puts between levels.
func (r *weightReader) splitLevels(weights []byte) collate.Weights {
	count := 1
	switch {
	case strings.HasSuffix(r.name, "_0900_as_ci"):
		count = 2
	case strings.Contains(r.name, "_0900_as_cs"):
		count = 3
	}
	levels := make(collate.Weights, count)
	level := 0
	for len(weights) > 0 {
		unit := weights[:min(2, len(weights))]
		weights = weights[len(unit):]
		if level < count-1 && bytes.Equal(unit, []byte{0, 0}) {
			level++
		} else {
			levels[level] = append(levels[level], unit...)
		}
	}
	return levels
}

func (r *weightReader) Compare(pairs [][2]string) ([]int, error) {
	var fields []string
	for _, pair := range pairs {
		fields = append(fields, fmt.Sprintf("STRCMP(%s, %s) + 1", r.literal(pair[0]), r.literal(pair[1])))
	}
	row, err := r.selectRow(fields)
	signs := make([]int, len(row))
	for i, field := range row {
		signs[i] = number(field) - 1
	}
	return signs, err
}

func (r *weightReader) literal(text string) string { return collatedLiteral(text, r.name) }

// lazyConn is the connection that the collations of one check share. They outlive that check, and most are
// never used. So it connects when it is asked something, and a timer closes it.
type lazyConn struct {
	address *wire.Address

	mu   sync.Mutex
	conn *wire.Conn
	idle *time.Timer
}

func (c *lazyConn) selectRow(fields []string) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), weightsTimeout)
	defer cancel()
	if c.conn == nil {
		conn, err := c.address.Connect(ctx)
		if err != nil {
			return nil, err
		}
		c.conn = conn
		c.idle = time.AfterFunc(weightsIdle, c.disconnect)
	}
	defer c.idle.Reset(weightsIdle)
	return c.conn.Row(ctx, "SELECT "+strings.Join(fields, ", "))
}

func (c *lazyConn) disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.Quit()
		c.conn = nil
	}
}
