package keyed

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math"
)

const (
	arenaPageBits = 16
	arenaPage     = 1 << arenaPageBits
	mostPages     = 1 << (31 - arenaPageBits) // half of what a place can name
)

// The flags of a point.
const (
	isDirty  = 1 << iota
	isStored // the journal may have the key
	isAbsent // the key has no value
	isGone   // the point has been moved or removed
)

// points is a hash table without pointers, which the collector need not scan, and in which a
// look-up misses the cache twice. A point is its flags, the spare bytes after its value, the
// sizes of its key and of its value's room, and then those two.
type points struct {
	slots []uint64 // the key's hash and the point's place, or zero; probed in a line
	pages [][]byte // the first is empty, so that no place is zero
	dirty []uint32 // places, some of which are gone

	count, used, wasted int
	recent              int // the slot that was last found: a key that is read is often written next
}

// point is a view of an entry.
type point struct {
	head      []byte // nil where there is none
	key, room []byte
	slot      int
	hash      uint32
	size      int
}

func (p point) has(flag byte) bool { return p.head[0]&flag != 0 }

func (p point) value() []byte {
	if p.head == nil || p.has(isAbsent) {
		return nil
	}
	size := len(p.room) - int(p.head[1])
	return p.room[:size:size]
}

func (t *points) size() int {
	if len(t.pages) >= mostPages {
		return math.MaxInt >> 8 // which has the table spilled
	}
	return t.used + 8*len(t.slots) + 4*len(t.dirty)
}

func (t *points) at(place uint32) point {
	return parsePoint(t.pages[place>>arenaPageBits][place%arenaPage:])
}

func parsePoint(data []byte) point {
	keySize, roomSize, start := uint64(data[2]), uint64(data[3]), 4
	if keySize|roomSize >= 0x80 {
		var a, b int
		keySize, a = binary.Uvarint(data[2:])
		roomSize, b = binary.Uvarint(data[2+a:])
		start = 2 + a + b
	}
	middle, end := start+int(keySize), start+int(keySize+roomSize)
	return point{head: data[:2], key: data[start:middle], room: data[middle:end], size: end}
}

var seed = maphash.MakeSeed()

func hashOf(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

// warm reads what the look-ups of some hashes will. These reads do not depend on each other, so
// the processor waits for many at once. The result only keeps the compiler from dropping them.
func (t *points) warm(hashes []uint32) (sum uint64) {
	mask := len(t.slots) - 1
	if mask < 0 {
		return 0
	}
	for _, hash := range hashes {
		sum += t.slots[int(hash)&mask]
	}
	places := hashes[:0]
	for _, hash := range hashes {
		for i := int(hash) & mask; t.slots[i] != 0; i = (i + 1) & mask {
			if uint32(t.slots[i]>>32) == hash {
				places = append(places, uint32(t.slots[i]))
				break
			}
		}
	}
	for _, place := range places {
		page, at := t.pages[place>>arenaPageBits], int(place%arenaPage)
		sum += uint64(page[at]) + uint64(page[min(at+48, len(page)-1)])
	}
	return sum
}

// find returns a key's point, or the slot for it. It makes room for one more.
func (t *points) find(key []byte) point {
	if 4*t.count >= 3*len(t.slots) {
		t.grow()
	}
	hash, mask := hashOf(key), len(t.slots)-1
	for i := int(hash) & mask; ; i = (i + 1) & mask {
		slot := t.slots[i]
		if slot == 0 {
			return point{key: key, slot: i, hash: hash}
		}
		if uint32(slot>>32) == hash {
			if p := t.at(uint32(slot)); bytes.Equal(p.key, key) {
				p.slot, p.hash, t.recent = i, hash, i
				return p
			}
		}
	}
}

// findAgain is find for a key that is likely to be the last one found.
func (t *points) findAgain(key []byte) point {
	if t.recent < len(t.slots) && t.slots[t.recent] != 0 {
		slot := t.slots[t.recent]
		if p := t.at(uint32(slot)); bytes.Equal(p.key, key) {
			p.slot, p.hash = t.recent, uint32(slot>>32)
			return p
		}
	}
	return t.find(key)
}

func (t *points) grow() {
	old := t.slots
	t.slots = make([]uint64, max(16, 2*len(old)))
	mask := len(t.slots) - 1
	for _, slot := range old {
		if slot != 0 {
			i := int(slot>>32) & mask
			for t.slots[i] != 0 {
				i = (i + 1) & mask
			}
			t.slots[i] = slot
		}
	}
}

// set gives what find has just returned a value, or none, and adds some flags.
func (t *points) set(p point, value []byte, flags byte) {
	if value == nil {
		flags |= isAbsent
	}
	spare, listed := len(p.room)-len(value), false
	if p.head != nil {
		flags |= p.head[0] &^ isAbsent
	}
	if p.head != nil && 0 <= spare && spare <= math.MaxUint8 {
		listed = p.has(isDirty)
		p.head[0], p.head[1] = flags, byte(spare)
		copy(p.room, value)
	} else {
		t.move(p, value, flags)
	}
	if flags&isDirty != 0 && !listed {
		t.dirty = append(t.dirty, uint32(t.slots[p.slot]))
	}
	t.tidy()
}

// move writes a point anew. One that has outgrown its room gets some to spare.
func (t *points) move(p point, value []byte, flags byte) {
	const mostHead = 2 + 2*binary.MaxVarintLen32
	spare := 0
	if p.head == nil {
		t.count++
	} else if t.discard(p); len(p.room) > 0 {
		spare = min(8+len(value)/2, math.MaxUint8)
	}
	need := mostHead + len(p.key) + len(value) + spare
	if t.pages == nil {
		t.pages = [][]byte{nil}
	}
	if last := t.pages[len(t.pages)-1]; len(last)+need > min(cap(last), arenaPage) {
		t.pages = append(t.pages, make([]byte, 0, max(need, min(arenaPage, 256+t.used))))
	}
	page := &t.pages[len(t.pages)-1]
	start := len(*page)
	*page = binary.AppendUvarint(binary.AppendUvarint(append(*page, flags, byte(spare)), uint64(len(p.key))), uint64(len(value)+spare))
	*page = append(append(*page, p.key...), value...)
	*page = (*page)[:len(*page)+spare]
	t.used += len(*page) - start
	t.slots[p.slot] = uint64(p.hash)<<32 | uint64((len(t.pages)-1)<<arenaPageBits|start)
}

func (t *points) discard(p point) {
	p.head[0] = isGone
	t.wasted += p.size
}

// remove takes out what find has just returned, and closes the gap in its line.
func (t *points) remove(p point) {
	t.discard(p)
	t.count--
	gap, mask := p.slot, len(t.slots)-1
	for i := (gap + 1) & mask; t.slots[i] != 0; i = (i + 1) & mask {
		if home := int(t.slots[i]>>32) & mask; (i-home)&mask >= (i-gap)&mask {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = 0
}

// tidy copies the points into new pages once most of the old ones are waste. Values that were handed out stay as they are.
func (t *points) tidy() {
	if t.wasted < arenaPage/16 || 3*t.wasted < 2*t.used {
		return
	}
	old := t.pages
	if t.count < len(t.slots)/16 {
		t.slots = nil
	}
	*t = points{slots: t.slots, dirty: t.dirty[:0]}
	clear(t.slots)
	for _, page := range old {
		for len(page) > 0 {
			p := parsePoint(page)
			if page = page[p.size:]; !p.has(isGone) {
				t.set(t.find(p.key), p.value(), p.head[0])
			}
		}
	}
}

// drain calls take with each point that has changed, and counts it as stored. If absent keys need not be remembered, it removes them.
func (t *points) drain(forgetAbsent bool, take func(p point)) {
	for _, place := range t.dirty {
		if p := t.at(place); p.has(isDirty) {
			take(p)
			if p.head[0] = p.head[0]&^isDirty | isStored; forgetAbsent && p.has(isAbsent) {
				t.remove(t.find(p.key))
			}
		}
	}
	t.dirty = t.dirty[:0]
	t.tidy()
}
