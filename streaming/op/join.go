package op

import (
	"math"
	"slices"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// Join pairs the rows of two streams that have one key, and times no further apart than a bound.
//
// Each row is kept under its side's letter, its key, its time and its ID, with its number of
// partners. Of streams that only append, it is let go when the watermark has passed its bound,
// and an outer join then emits it if it had none. Where either stream updates, rows are kept
// until they are retracted, and one without a partner is emitted until it finds one. So it is too with no bound.
type Join struct {
	JoinOptions
	NoFlush
	entryTimers
	In [2]Traits

	keys   [2]Keyer
	shapes [2]*Shape
	merged []int // for each column of the left, the right's column that USING merges it with, or -1
	loose  bool  // Keys that the right side holds different may be equal to the join.
	row    record.Row
	values [2][]record.Value
}

// stored is a row of one side.
type stored struct {
	row      record.Row
	id       []byte
	time     int64
	partners int64
}

// updating reports whether a result may be retracted.
func (j *Join) updating() bool { return j.Retracts(j.In[0], j.In[1]) }

// expires reports whether rows are let go as the watermark moves.
func (j *Join) expires() bool { return !j.updating() && !j.Forever }

// Retracts reports whether a join of two inputs may take a result back. One with no bound cannot wait for a partner.
func (o JoinOptions) Retracts(left, right Traits) bool {
	return left.Updating || right.Updating || o.Forever && (o.IsOuter(0) || o.IsOuter(1))
}

// Bind implements Operator.
func (j *Join) Bind(inputs []*Shape) (_ *Shape, err error) {
	for side, texts := range [...][]string{j.Keys, j.WithKeys} {
		j.shapes[side], j.keys[side] = &(Shape{}), nil
		if inputs[side] != nil {
			j.shapes[side] = inputs[side]
			if j.keys[side], err = NewKeyer([...]string{"keys", "keys of " + j.RightName()}[side], texts, inputs[side]); err != nil {
				return nil, err
			}
		}
		j.values[side] = make([]record.Value, len(j.shapes[side].Columns))
	}
	left, right := j.shapes[0], j.shapes[1]
	out := &Shape{Columns: slices.Clone(left.Columns)}
	j.merged = slices.Repeat([]int{-1}, len(left.Columns))
	for i := 0; j.keys[0] != nil && i < len(j.keys[1]); i++ {
		a, b := j.keys[0][i], j.keys[1][i]
		if Family(a.Type()) != Family(b.Type()) {
			return nil, fault.Errorf("the key %s is %s, and %s of %s is %s",
				expr.Conceal(j.Keys[i]), a.Type(), expr.Conceal(j.WithKeys[i]), j.RightName(), b.Type()).
				Fix("cast one of them, in a select or under keys")
		}
		x, isColumn := a.Column()
		if y, other := b.Column(); isColumn && other && left.Columns[x].Name == right.Columns[y].Name {
			j.merged[x] = y
			if j.Type == "right" {
				out.Columns[x].Collation = right.Columns[y].Collation
			}
			out.Columns[x].Type = Wider(a.Type(), b.Type())
		}
	}
	if err := j.collateKeys(); err != nil {
		return nil, err
	}
	for i, column := range right.Columns {
		if !slices.Contains(j.merged, i) {
			if out.Columns, err = addPrefixed(out.Columns, column, j.Prefix); err != nil {
				return nil, err
			}
		}
	}
	if j.findsOne() {
		out.Keys = left.Keys
		out.NotNull = left.NotNull
	}
	return out, nil
}

// findsOne reports whether each result has a row of the left, and no other has the same.
func (j *Join) findsOne() bool {
	keys := j.shapes[1].Keys
	return keys != nil && !j.IsOuter(1) &&
		!slices.ContainsFunc(keys, func(key string) bool { return !slices.Contains(j.WithKeys, key) })
}

// Kept implements Keyed. Bind holds the two keys to one type, and a stream's columns only widen.
func (*Join) Kept() string { return "" }

// Key implements Keyed. Its last byte says whether it has a NULL, and so equals no other.
func (j *Join) Key(to []byte, side int, it *Item) ([]byte, error) {
	to, hasNull, err := j.keys[side].Append(to, it.Row)
	if hasNull {
		return append(to, 1), err
	}
	return append(to, 0), err
}

// Process implements Operator.
func (j *Join) Process(c *Context, side int, it *Item) error {
	within := j.Within.Microseconds()
	own := stored{row: it.Row, id: it.ID, time: it.Time}
	if j.expires() && it.Time < it.Mark {
		c.Late = true
		return nil
	}
	if !j.In[side].Updating {
		own.id = keyed.AppendTime(slices.Clone(c.Key), c.State.Next())
	}
	prefix := Tagged(nil, 'L'+byte(1-side), c.Key)
	from, below := prefix, keyed.Above(prefix)
	if within > 0 {
		from = keyed.AppendTime(slices.Clip(prefix), it.Time-within)
		below = keyed.AppendTime(slices.Clip(prefix), it.Time+within+1)
	}
	var partners []keyed.Entry
	if c.Key[len(c.Key)-1] == 0 {
		partners = c.State.Entries(from, below, math.MaxInt)
	}
	for _, e := range partners {
		j.pair(c, side, own, it.Retract, e, len(prefix))
	}
	own.partners = int64(len(partners))
	if own.partners == 0 && j.updating() {
		j.emitAlone(c, side, own, it.Retract)
	}
	key := append(keyed.AppendTime(Tagged(nil, 'L'+byte(side), c.Key), it.Time), own.id...)
	if it.Retract {
		c.State.Delete(key)
		return nil
	}
	c.State.Add(key, own.encode())
	if j.expires() {
		c.Timers[EventTime].Set(it.Time+within+1, key)
	}
	return nil
}

func (s stored) encode() []byte {
	return append(record.Row{}.AppendInt(s.partners).AppendInt(s.time), s.row...)
}

func parseStored(value record.Row) (s stored) {
	partners, value := value.Next()
	time, row := value.Next()
	return stored{row: row, time: time.Int(), partners: partners.Int()}
}

// pair emits or retracts a row together with a partner, whose time begins at a place in its key.
func (j *Join) pair(c *Context, side int, own stored, retract bool, e keyed.Entry, place int) {
	other := parseStored(e.Value)
	other.id = e.Key[place+8:]
	if other.partners == 0 && j.updating() {
		j.emitAlone(c, 1-side, other, true)
	}
	var both [2]stored
	both[side], both[1-side] = own, other
	j.emit(c, both, both[0].time, retract)
	if retract {
		other.partners--
	} else {
		other.partners++
	}
	if other.partners == 0 {
		j.emitAlone(c, 1-side, other, false)
	}
	if j.IsOuter(1 - side) {
		c.State.Put(e.Key, other.encode())
	}
}

func (j *Join) emitAlone(c *Context, side int, s stored, retract bool) {
	if j.IsOuter(side) {
		var both [2]stored
		both[side] = s
		j.emit(c, both, s.time, retract)
	}
}

func (j *Join) emit(c *Context, both [2]stored, time int64, retract bool) {
	left, right := j.values[0], j.values[1]
	both[0].row.Split(left)
	both[1].row.Split(right)
	j.row = j.row[:0]
	for i, v := range left {
		if j.merged[i] >= 0 && (v == nil || j.Type == "right") { // The two may be spelled differently.
			v = right[j.merged[i]]
		}
		j.row = j.row.Append(v)
	}
	for i, v := range right {
		if !slices.Contains(j.merged, i) {
			j.row = j.row.Append(v)
		}
	}
	var id []byte
	if binary := (record.Type{Kind: record.Binary}); j.updating() {
		id = binary.AppendOrdered(binary.AppendOrdered(nil, both[0].id), both[1].id)
	}
	c.EmitNew(j.row, id, time, retract)
}

// Fire implements Keyed. It lets a row go.
func (j *Join) Fire(c *Context, _ Clock, _ int64) error {
	if side := int(c.Key[0] - 'L'); j.IsOuter(side) {
		if value := c.State.Get(c.Key); value != nil && parseStored(value).partners == 0 {
			j.emitAlone(c, side, parseStored(value), false)
		}
	}
	c.State.Delete(c.Key)
	return nil
}
