package sqltarget

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

const viewEnding = "_current"

// defines reports whether the plan needs DDL.
func (p *plan) defines() bool {
	return p.stored == nil || p.rewritten || !tabledef.Same(p.stored.Table, p.next.Table) || p.bringsNullKey()
}

// prepare lays out a plan's table, and returns what DDL it needs, or nil.
func (b *batch) prepare(ctx context.Context, conn *sql.Conn, p *plan) (i *ddlIntent, err error) {
	d := b.writer.target.dialect
	switch {
	case !p.defines():
		p.table = p.next.layout(d)
		return nil, nil
	case p.stored == nil:
		if err := d.CreateNamespace(ctx, conn, d.Place(p.next.Name).Namespace); err != nil {
			return nil, err
		}
		p.next.view, err = b.nameView(ctx, conn, p.next)
		p.table, i = p.next.layout(d), new(intentOn(p.next))
		i.Create = true
		return i, err
	default:
		return p.prepareAlter(ctx, conn, d)
	}
}

// nameView returns the name for a new table's view, or "" if that is taken.
func (b *batch) nameView(ctx context.Context, conn *sql.Conn, e *entry) (string, error) {
	t := b.writer.target
	d := b.writer.target.dialect
	view := d.Place(e.Name)
	stem, ending := view.Table, viewEnding
	if d.CheckName(stem+ending) != nil { // Tables that begin alike must not get one name.
		ending = fmt.Sprintf("_%08x%s", crc32.ChecksumIEEE([]byte(stem)), viewEnding)
	}
	var err error
	if view.Table, err = fit(stem, ending, d.CheckName); err != nil {
		return "", err
	}
	o, err := d.Describe(ctx, conn, view)
	if err != nil {
		return "", err
	}
	leftOver := o.View && e.view == view.Table
	if o.Exists && !leftOver || b.places[record.Name{Namespace: view.Namespace, Table: d.FoldTable(view.Table)}] != nil {
		t.log.Warn("a table gets no view of its current rows, because the name is taken",
			"table", e.Name.String(), "view", view.Table)
		return "", nil
	}
	return view.Table, nil
}

// define runs the DDL that comes before the plan's rows.
func (p *plan) define(ctx context.Context, conn *sql.Conn) error {
	d := p.table.dialect
	if p.stored == nil {
		var statements []string
		statements, p.indexes = d.CreateTable(p.table)
		if p.table.View != "" {
			statements = append(statements, d.CreateView(p.table))
		}
		return Exec(ctx, conn, statements...)
	}
	if p.bringsNullKey() {
		before := p.stored.layout(d)
		before.declareNullKeys()
		if err := d.AllowNullKeys(ctx, conn, before); err != nil {
			return err
		}
	}
	if a := p.alteration; len(a.Renamed)+len(a.Added)+len(a.Widened) == 0 {
		return nil
	}
	return d.Alter(ctx, conn, p.table, p.alteration)
}
