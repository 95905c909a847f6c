package datepattern

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Append prints a time that is in UTC.
func (p *Pattern) Append(to []byte, at time.Time) []byte {
	return p.appendElements(to, p.elements, at)
}

func (p *Pattern) appendElements(to []byte, elements []element, at time.Time) []byte {
	for _, e := range elements {
		switch {
		case e.letter == 0:
			to = p.appendElements(append(to, e.literal...), e.optional, at)
		case e.letter == 'y':
			to = p.appendYear(to, e.count, at.Year())
		case e.isNumber():
			to = appendPadded(to, numberOf(e.letter, at), e.count)
		default:
			to = append(to, e.text(at)...)
		}
	}
	return to
}

func (e element) isNumber() bool {
	return strings.IndexByte("yDdFhHkKms", e.letter) >= 0 || strings.IndexByte("MLQq", e.letter) >= 0 && e.count <= 2
}

func appendPadded(to []byte, n, width int) []byte {
	digits := strconv.Itoa(n)
	for range width - len(digits) {
		to = append(to, '0')
	}
	return append(to, digits...)
}

func (p *Pattern) appendYear(to []byte, count, year int) []byte {
	if year <= 0 && strings.Contains(p.letters, "G") {
		year = 1 - year
	}
	size := max(year, -year)
	switch {
	case count == 2:
		size %= 100
	case year < 0:
		to = append(to, '-')
	case count >= 4 && len(strconv.Itoa(size)) > count:
		to = append(to, '+')
	}
	return appendPadded(to, size, count)
}

func quarterOf(at time.Time) int { return (int(at.Month()) + 2) / 3 }

func numberOf(letter byte, at time.Time) int {
	switch letter {
	case 'D':
		return at.YearDay()
	case 'M', 'L':
		return int(at.Month())
	case 'd':
		return at.Day()
	case 'Q', 'q':
		return quarterOf(at)
	case 'F':
		return (at.Day()-1)%7 + 1
	case 'h':
		return (at.Hour()+11)%12 + 1
	case 'H':
		return at.Hour()
	case 'k':
		return (at.Hour()+23)%24 + 1
	case 'K':
		return at.Hour() % 12
	case 'm':
		return at.Minute()
	default:
		return at.Second()
	}
}

// text returns a field that is not a plain number.
func (e element) text(at time.Time) string {
	shortOrFull := func(short, full string) string {
		if e.count == 4 {
			return full
		}
		return short
	}
	switch e.letter {
	case 'G':
		if at.Year() <= 0 {
			return shortOrFull("BC", "Before Christ")
		}
		return shortOrFull("AD", "Anno Domini")
	case 'M', 'L':
		return at.Format(shortOrFull("Jan", "January"))
	case 'E':
		return at.Format(shortOrFull("Mon", "Monday"))
	case 'Q':
		quarter := quarterOf(at)
		return shortOrFull("Q"+strconv.Itoa(quarter), [...]string{"1st", "2nd", "3rd", "4th"}[quarter-1]+" quarter")
	case 'a':
		return at.Format("PM")
	case 'S':
		return fmt.Sprintf("%09d", at.Nanosecond())[:e.count]
	case 'V', 'z':
		return shortOrFull("UTC", "Coordinated Universal Time")
	default:
		return e.zeroOffset()
	}
}

// zeroOffset returns how an element spells the offset of UTC.
func (e element) zeroOffset() string {
	switch e.letter {
	case 'X':
		return "Z"
	case 'x':
		return [...]string{"+00", "+0000", "+00:00", "+0000", "+00:00"}[e.count-1]
	case 'Z':
		return [...]string{"+0000", "+0000", "+0000", "GMT", "Z"}[e.count-1]
	default:
		return "GMT"
	}
}
