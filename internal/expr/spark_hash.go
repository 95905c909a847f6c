package expr

import (
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/varve-cdc/varve/record"
)

// sparkHashFunctions all have names that Hashes knows, so that their strings are concealed.
func sparkHashFunctions() functionList {
	text := stringType()
	return functionList{
		"md5":      {"value", sparkTyped("b", text, md5Text)},
		"sha sha1": {"value", sparkTyped("b", text, sha1Text)},
		"sha2":     {"value, bits", sparkTyped("bi", text, sha2Text)},
		"crc32":    {"value", sparkTyped("b", bigintType(), checksum)},
		"hash":     {"value, ...", hashing(intType(), murmur3)},
		"xxhash64": {"value, ...", hashing(bigintType(), xxh64)},

		// Spark has no function of this name, and a mask needs it.
		"hmac_sha256": {"value, key", sparkTyped("b", text, hmacText)},
	}
}

func sha1Text(v []record.Value) (record.Value, error) { return hexText(new(sha1.Sum(v[0]))[:]) }

func sha2Text(v []record.Value) (record.Value, error) {
	switch v[1].Int() {
	case 224:
		return hexText(new(sha256.Sum224(v[0]))[:])
	case 0, 256:
		return sha256Text(v)
	case 384:
		return hexText(new(sha512.Sum384(v[0]))[:])
	case 512:
		return hexText(new(sha512.Sum512(v[0]))[:])
	default:
		return nil, nil
	}
}

func checksum(v []record.Value) (record.Value, error) {
	return intResult(int64(crc32.ChecksumIEEE(v[0])))
}

// seededHash hashes bytes. The hash of one value is the seed for the next.
type seededHash func(data []byte, seed int64) int64

func hashing(gives record.Type, sum seededHash) builder {
	const firstSeed = 42
	return func(c *compiler, offset int, arguments []*node) *node {
		var hashers []func(record.Value, int64) int64
		for _, n := range arguments {
			hashers = append(hashers, c.hasher(n.offset, n.typ, sum))
		}
		return c.total(offset, gives, arguments, func(v []record.Value) (record.Value, error) {
			return intResult(hashEach(v, hashers, firstSeed))
		})
	}
}

// hashEach passes over NULLs. The last hasher serves for all the rest of the values.
func hashEach(values []record.Value, hashers []func(record.Value, int64) int64, seed int64) int64 {
	for i, v := range values {
		if v != nil {
			seed = hashers[min(i, len(hashers)-1)](v, seed)
		}
	}
	return seed
}

func (c *compiler) hasher(offset int, t record.Type, sum seededHash) func(record.Value, int64) int64 {
	var parts []func(record.Value, int64) int64
	switch {
	case t.Kind == record.Array:
		parts = append(parts, c.hasher(offset, *t.Element, sum))
	case t.Kind == structKind:
		for _, f := range c.fieldsOf(t) {
			parts = append(parts, c.hasher(offset, f.typ, sum))
		}
	case !isAtomic(t), isNanos(t), t.Kind == record.Time:
		c.fail(offset, problemf("cast it to string", "%s cannot be hashed", label(t)))
	default:
		return func(v record.Value, seed int64) int64 { return sum(hashedBytes(v, t), seed) }
	}
	return func(v record.Value, seed int64) int64 { return hashEach(elementsOf(v), parts, seed) }
}

// hashedBytes returns a value as it lies in Spark's memory. Every NaN is the same, and so are both zeros.
func hashedBytes(v record.Value, t record.Type) []byte {
	const longDigits = 18
	const canonicalNaN = 0x7ff8 << 48
	order := binary.LittleEndian
	switch t.Kind {
	case record.Boolean, record.Int, record.Date, yearMonthKind:
		return order.AppendUint32(nil, uint32(v.Int()))
	case record.Float, record.Double:
		f := v.Float() + 0
		if math.IsNaN(f) {
			f = math.Float64frombits(canonicalNaN)
		}
		if t.Kind == record.Float {
			return order.AppendUint32(nil, math.Float32bits(float32(f)))
		}
		return order.AppendUint64(nil, math.Float64bits(f))
	case record.String, record.JSON, record.Binary:
		return v
	case record.UUID:
		return []byte(t.Format(v))
	}
	if t.Kind == record.Decimal && t.Precision > longDigits {
		return v
	}
	return order.AppendUint64(nil, uint64(v.Int()))
}

func xxh64(data []byte, seed int64) int64 {
	digest := xxhash.NewWithSeed(uint64(seed))
	_, _ = digest.Write(data) // It never fails.
	return int64(digest.Sum64())
}

// murmur3 is Spark's variant of the 32-bit hash, which mixes each of the last bytes in as a block. No library has that.
func murmur3(data []byte, seed int64) int64 {
	h := uint32(seed)
	mix := func(block uint32) {
		h ^= bits.RotateLeft32(block*0xcc9e2d51, 15) * 0x1b873593
		h = bits.RotateLeft32(h, 13)*5 + 0xe6546b64
	}
	rest := data
	for ; len(rest) >= 4; rest = rest[4:] {
		mix(binary.LittleEndian.Uint32(rest))
	}
	for _, b := range rest {
		mix(uint32(int8(b)))
	}
	h ^= uint32(len(data))
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return int64(int32(h ^ h>>16))
}
